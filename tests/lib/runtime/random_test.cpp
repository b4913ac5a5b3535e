// Seeded random calls, compared with plain arrays.
#include <atomic>
#include <random>

#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

/// A few allocations of one context, and what they should hold. Not thread-safe.
class Walker {
 public:
  Walker(memx_runtime_context_t* ctx, uint64_t seed, size_t largest, std::string archive)
      : ctx_(ctx), random_(seed), largest_(largest), archive_(std::move(archive)) {}

  void run(int steps) {
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      Block& block = blocks_[below(blocks_.size())];
      if (block.data == nullptr) {
        create(block);
      } else {
        ASSERT_EQ(act(block), 0) << "step " << step << ": " << memx_last_error();
      }
    }
    for (const Block& block : blocks_) EXPECT_TRUE(!block.data || holds(block.data, block.model));
  }

  /// The bytes in pages that have the flag, by asking about each page.
  uint64_t bytes_with(uint32_t flag) const {
    uint64_t bytes = 0;
    for (const Block& block : blocks_) {
      for (size_t offset = 0; offset < block.model.size(); offset += kPage) {
        memx_runtime_allocation_info_t info;
        EXPECT_EQ(memx_runtime_get_allocation_info_range(block.data, offset, 1, &info), 0);
        if ((info.tensor_flags & flag) != 0) bytes += std::min(kPage, block.model.size() - offset);
      }
    }
    return bytes;
  }

 private:
  struct Block {
    std::byte* data = nullptr;
    Data model;
  };

  size_t below(size_t bound) { return random_() % bound; }
  uint32_t bits(uint32_t count) { return static_cast<uint32_t>(below(size_t{1} << count)); }

  Data contents(size_t size) {
    const size_t kind = below(4);
    if (kind == 0) return Data(size);
    return kind == 1 ? compressible(size, below(3)) : random_bytes(size, random_());
  }

  void create(Block& block) {
    const auto desc = describe(1 + bits(8) % 5, bits(5), bits(8) % 7);
    block.model = contents(1 + below(largest_));
    block.data = static_cast<std::byte*>(
        memx_runtime_context_malloc_tensor(ctx_, block.model.size(), &desc));
    ASSERT_NE(block.data, nullptr) << memx_last_error();
    if (below(4) == 0) {
      std::ranges::fill(block.model, std::byte{0});
    } else {
      std::ranges::copy(block.model, block.data);
    }
  }

  int replace(Block& block) {
    void* fresh = nullptr;
    if (below(4) == 0) {
      memx_runtime_context_free(ctx_, std::exchange(block, {}).data);
      return 0;
    }
    if (below(4) == 0) {
      int code = memx_runtime_context_export_archive(ctx_, block.data, archive_.c_str(), nullptr);
      if (code == 0) {
        code =
            memx_runtime_context_import_archive(ctx_, archive_.c_str(), nullptr, &fresh, nullptr);
      }
      if (code != 0) return code;
      memx_runtime_free(block.data);
    } else {
      block.model.resize(1 + below(largest_));
      fresh = memx_runtime_context_realloc(ctx_, block.data, block.model.size());
    }
    block.data = static_cast<std::byte*>(fresh);
    return error_of(fresh);
  }

  int copy_tile(const Block& block) {
    const size_t cols = 1 + below(std::min(block.model.size(), 4 * kPage));
    const size_t rows = block.model.size() / cols;
    const size_t start = below(cols);
    const size_t width = 1 + below(cols - start);
    const auto tile = tile_of(block.data, rows, cols, 1, start, width, bits(7));
    Data out(rows * width);
    const int code =
        memx_runtime_context_materialize_tile(ctx_, &tile, out.data(), out.size(), 0, 0);
    for (size_t row = 0; row < rows && code == 0; ++row) {
      if (holds(&out[row * width], Bytes(block.model).subspan(row * cols + start, width))) continue;
      ADD_FAILURE() << "row " << row;
      break;
    }
    return code != 0 ? code : memx_runtime_context_ws_tile(ctx_, &tile);
  }

  int act(Block& block) {
    std::byte* const data = block.data;
    const size_t offset = below(block.model.size());
    const size_t length = 1 + below(std::min(block.model.size() - offset, kPage << below(8)));
    const MutableBytes expected = MutableBytes(block.model).subspan(offset, length);
    switch (below(16)) {
      case 0:
      case 1:
      case 2:
        std::ranges::copy(contents(length), expected.begin());
        std::ranges::copy(expected, data + offset);
        return 0;
      case 3:
      case 4:
        EXPECT_TRUE(holds(data + offset, expected));
        return 0;
      case 5: {
        Data out(length);
        const int code = memx_runtime_context_materialize_range(ctx_, data, offset, length,
                                                                out.data(), length, 0);
        EXPECT_TRUE(holds(out.data(), expected));
        return code;
      }
      case 6:
        return copy_tile(block);
      case 7:
        return memx_runtime_context_update_tensor_flags_range(ctx_, data, offset, length, bits(5));
      case 8:
        return memx_runtime_context_force_compress_range(ctx_, data, offset, length, nullptr);
      case 9:
        return memx_runtime_context_seal_range_async(ctx_, data, offset, length);
      case 10:
        return memx_runtime_context_prefetch_range(ctx_, data, offset, length);
      case 11:
        return memx_runtime_context_ws_advance(ctx_, data, offset, length, below(9) * kPage,
                                               bits(7));
      case 12:
        return memx_runtime_context_recompress_range(ctx_, data, offset,
                                                     std::min(length, 4 * kPage), nullptr);
      case 13:
        return replace(block);
      case 14:
        return below(2) == 0 ? memx_runtime_context_begin_epoch(ctx_, 0, below(largest_))
                             : memx_runtime_context_end_epoch(ctx_, static_cast<int>(bits(1)));
      default:
        return below(8) == 0 ? memx_runtime_trim(bits(14), nullptr) : memx_runtime_compact(nullptr);
    }
  }

  memx_runtime_context_t* const ctx_;
  std::mt19937_64 random_;
  const size_t largest_;
  const std::string archive_;
  std::array<Block, 8> blocks_;
};

class Random : public RuntimeTest {
 protected:
  /// Walks on `threads` threads in the one context, then recounts its gauges.
  void walk(size_t threads, size_t largest, int steps) {
    const ScratchDir dir;
    std::vector<Walker> walkers;
    walkers.reserve(threads);
    {
      std::vector<std::jthread> running;
      for (size_t i = 0; i < threads; ++i) {
        Walker& walker = walkers.emplace_back(ctx, largest + i, largest, dir / std::to_string(i));
        running.emplace_back([&walker, steps] { walker.run(steps); });
      }
    }
    if (HasFailure()) return;
    uint64_t hot = 0;
    uint64_t no_compress = 0;
    for (const Walker& walker : walkers) {
      hot += walker.bytes_with(kHot);
      no_compress += walker.bytes_with(kNoCompress);
    }
    EXPECT_EQ(accounts().hot_bytes_in_use, hot);
    EXPECT_EQ(accounts().no_compress_bytes_in_use, no_compress);
  }
};

TEST_F(Random, CallsMatchPlainArrays) { walk(1, 40 * kPage, 4000); }

TEST_F(Random, CallsFromFourThreadsMatchPlainArrays) { walk(4, 40 * kPage, 1500); }

TEST_F(Random, CallsMatchPlainArraysAtTheSmallestBudget) {
  ASSERT_EQ(memx_set_budget(16 * kMiB), 0);
  const uint64_t written = counters().disk_written_bytes;
  walk(2, 8 * kMiB, 400);
  EXPECT_GT(counters().disk_written_bytes, written + 16 * kMiB);
}

/// For a race that is meant: the other thread reads these bytes, and does not care what it gets.
[[gnu::no_sanitize_thread]] void write_unordered(volatile std::byte* to, Bytes from) {
  for (const std::byte byte : from) *to++ = byte;
}

TEST_F(Random, CallsThatRaceWithFreeAndShutdownLeaveTheAccountsExact) {
  const ScratchDir dir;
  std::atomic<void*> latest = nullptr;
  Data out(8 * kPage);
  std::jthread meddler([&](const std::stop_token& stop) {
    for (size_t round = 0; !stop.stop_requested(); ++round) {
      void* const ptr = latest;
      memx_runtime_context_ws_advance(ctx, ptr, round % 8 * kPage, kPage, kPage, 0);
      memx_runtime_context_force_compress_range(ctx, ptr, 0, out.size(), nullptr);
      memx_runtime_context_materialize_range(ctx, ptr, 0, out.size(), out.data(), out.size(), 0);
      memx_runtime_context_update_tensor_flags(ctx, ptr, kNoCompress);
      if (round % 64 == 0) memx_runtime_capsule_export(dir.path().c_str(), nullptr);
    }
  });
  const Data data = compressible(out.size(), 1);
  for (int round = 1; round <= 500; ++round) {
    std::byte* memory = tensor(data.size());
    write_unordered(memory, data);
    latest = memory;
    ASSERT_TRUE(holds(memory, data));
    round % 25 == 0 ? memx_runtime_shutdown() : memx_runtime_free(memory);
  }
  meddler = {};
  const auto now = accounts();
  EXPECT_EQ(now.bytes_in_use + now.hot_bytes_in_use + now.no_compress_bytes_in_use, 0);
}

}  // namespace
}  // namespace memx::test
