#include "tests/soak/block.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <system_error>

#include "tests/soak/ledger.h"

namespace memx::soak {
namespace {

class HeapBlock final : public Block {
 public:
  HeapBlock(memx_runtime_context_t* context, size_t capacity)
      : Block("allocation", capacity), context_(context) {}

  int hold(Range range) const override { return memx_hold(at(range), range.size); }
  int release(Range range) const override { return memx_release(at(range), range.size); }

  void copy(Range range, std::byte* out) const override {
    require(memx_runtime_context_materialize_range(context_, at(whole()), range.offset, range.size,
                                                   out, range.size, 0),
            "materialize_range");
  }

  void prefetch(Range range) const override {
    require(memx_runtime_prefetch_range(at(whole()), range.offset, range.size), "prefetch_range");
  }

  void sleep(Range range, uint32_t depth) const override {
    require(memx_sleep(at(range), range.size, depth), "memx_sleep");
  }

  void wake(Range range) const override { require(memx_wake(at(range), range.size), "memx_wake"); }

  bool is_anonymous() const override { return true; }

  void set_flags(Range range, uint32_t flags) const override {
    require(memx_runtime_context_update_tensor_flags_range(context_, at(whole()), range.offset,
                                                           range.size, flags),
            "update_tensor_flags_range");
    if ((flags & MEMX_TENSOR_FLAG_COLD) != 0) {
      require(
          memx_runtime_context_seal_range_async(context_, at(whole()), range.offset, range.size),
          "seal_range_async");
    }
  }

 private:
  MutableBytes obtain(Random& random) override {
    memx_runtime_tensor_desc_t description{};
    description.role = static_cast<uint32_t>(1 + random() % MEMX_TENSOR_ROLE_TEMPORARY);
    description.dtype = static_cast<uint32_t>(random() % (MEMX_TENSOR_DTYPE_INT32 + 1));
    const size_t size = 1 + random() % shadow.size();
    return zeroed_from(0, memx_runtime_context_malloc_tensor(context_, size, &description), size);
  }

  MutableBytes reallocate(MutableBytes memory, Random& random) override {
    const size_t size = 1 + random() % shadow.size();
    return zeroed_from(memory.size(), memx_runtime_context_realloc(context_, memory.data(), size),
                       size);
  }

  void dispose(MutableBytes memory) override { memx_runtime_context_free(context_, memory.data()); }

  MutableBytes zeroed_from(size_t kept, void* data, size_t size) {
    require(data == nullptr ? errno : 0, "an allocation");
    if (size > kept) std::memset(&shadow[kept], 0, size - kept);
    return {static_cast<std::byte*>(data), size};
  }

  memx_runtime_context_t* context_;
};

class ModelBlock final : public Block {
 public:
  ModelBlock(std::vector<std::string> paths, Bytes original, uint32_t flags)
      : Block(flags == 0 ? "read-only model" : "writable model", original.size()),
        paths_(std::move(paths)),
        original_(original),
        flags_(flags) {}

  int hold(Range range) const override { return memx_model_hold(model_, at(range), range.size); }

  int release(Range range) const override {
    return memx_model_release(model_, at(range), range.size);
  }

  void copy(Range range, std::byte* out) const override {
    // The second takes the path of a multiply.
    if (range.size % 2 == 0) {
      require(memx_model_copy(model_, at(range), range.size, out), "memx_model_copy");
    } else {
      require(memx_copy_matrix(at(range), range.size, out), "memx_copy_matrix");
    }
  }

  void prefetch(Range range) const override {
    require(memx_model_prefetch(model_, at(range), range.size), "memx_model_prefetch");
  }

  void sleep(Range, uint32_t depth) const override {
    require(memx_model_sleep(model_, depth), "memx_model_sleep");
  }

  void wake(Range) const override { require(memx_model_wake(model_), "memx_model_wake"); }

 private:
  MutableBytes obtain(Random& random) override {
    const std::string& path = paths_[random() % paths_.size()];
    require(memx_model_open(path.c_str(), flags_, &model_), "memx_model_open");
    void* data = nullptr;
    require(memx_model_data(model_, "weights", &data, nullptr), "memx_model_data");
    std::ranges::copy(original_, shadow.begin());
    return {static_cast<std::byte*>(data), original_.size()};
  }

  void dispose(MutableBytes) override { memx_model_close(model_); }

  std::vector<std::string> paths_;
  Bytes original_;
  uint32_t flags_;
  memx_model_t* model_ = nullptr;
};

}  // namespace

void require(int error, const char* call) {
  if (error != 0) throw Refusal(error, fmt::format("{}: {}", call, memx_last_error()));
}

void require_system(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

void Block::replace(const std::function<MutableBytes(MutableBytes)>& change) {
  std::byte* old = data_.exchange(nullptr);
  const MutableBytes memory = change({old, old == nullptr ? 0 : size_});
  size_ = memory.size();
  data_ = memory.data();
}

void Block::renew(Random& random) {
  free();
  replace([&](MutableBytes) { return obtain(random); });
}

void Block::resize(Random& random) {
  replace([&](MutableBytes old) { return reallocate(old, random); });
}

void Block::free() {
  replace([&](MutableBytes old) {
    if (!old.empty()) dispose(old);
    return MutableBytes();
  });
}

void Block::write(size_t offset, Bytes bytes, const std::function<void(std::byte*)>& store) {
  unsettled_offset_ = offset;
  unsettled_size_ = bytes.size();
  store(data_ + offset);
  std::memcpy(&shadow[offset], bytes.data(), bytes.size());
  unsettled_size_ = 0;
}

void Block::settle_after_fork() {
  if (const size_t size = unsettled_size_.exchange(0); size > 0) {
    std::memcpy(&shadow[unsettled_offset_], data_ + unsettled_offset_, size);
  }
  unclaim();
}

void Block::compare(Range range, const std::byte* found, const char* activity) const {
  const std::byte* expected = shadow.data() + range.offset;
  Ledger::get().compared_bytes += range.size;
  if (std::memcmp(found, expected, range.size) == 0) return;

  size_t wrong = 0, zeros = 0, first = 0, last = 0;
  for (size_t i = 0; i < range.size; ++i) {
    if (found[i] == expected[i]) continue;
    last = range.offset + i;
    if (wrong++ == 0) first = last;
    zeros += found[i] == std::byte{0};
  }
  const std::string details =
      wrong == 0 ? "a second look finds them right"
                 : fmt::format("{} are wrong, from {:#x} to {:#x}, and {} of those are zeros",
                               wrong, first, last, zeros);
  Ledger::get().report_mismatch(fmt::format("\"{}\" of {} bytes at {:#x} of the {} at {}: {}",
                                            activity, range.size, range.offset, kind_,
                                            static_cast<void*>(data_), details));
}

std::unique_ptr<Block> heap_block(memx_runtime_context_t* context, size_t capacity) {
  return std::make_unique<HeapBlock>(context, capacity);
}

std::unique_ptr<Block> model_block(std::vector<std::string> paths, Bytes original, uint32_t flags) {
  return std::make_unique<ModelBlock>(std::move(paths), original, flags);
}

}  // namespace memx::soak
