#include <fcntl.h>

#include <atomic>
#include <barrier>
#include <csignal>
#include <filesystem>
#include <random>

#include "core/host/numa.h"
#include "tests/uffd/pager_fixture.h"

namespace memx::test {
namespace {

class Model : public PagerTest {
 protected:
  /// The bytes that one pass reads from disk.
  uint64_t disk_bytes_of_pass(const OpenModel& model) {
    const uint64_t before = pager->stats().disk_read_bytes;
    EXPECT_EQ(model.count_wrong(), 0U);
    return pager->stats().disk_read_bytes - before;
  }

  /// A copy of the capsule with one bit flipped in the stored bytes of `page`.
  std::string damaged_capsule(uint64_t page) {
    std::vector<Piece> pieces;
    EXPECT_OK(must(open_image(sample.capsule))->locate({page, 1}, pieces));
    std::vector<std::byte> bytes = read_file(sample.capsule);
    bytes.at(pieces.at(0).offset + 100) ^= std::byte{4};
    write_file(dir / "damaged.memx", bytes);
    return dir / "damaged.memx";
  }

  const SampleModel& sample = SampleModel::get();
};
MEMX_ON_ALL_PATHS(Model);

TEST_P(Model, ReadsTheSameBytesUnderAnyBudget) {
  for (const uint64_t budget : {16 * kMiB, 24 * kMiB, 56 * kMiB, 72 * kMiB}) {
    for (const std::string& path : {sample.capsule, sample.source}) {
      SCOPED_TRACE(format_size(budget) + " " + path);
      start(budget);
      const OpenModel model(*pager, path);
      for (int pass = 0; pass < 3; ++pass) EXPECT_EQ(model.count_wrong(), 0U);
      expect_within_budget();
      EXPECT_EQ(pager->stats().disk_written_bytes, 0U);
    }
  }
}

TEST_P(Model, CostsNothingOnceItHasFitted) {
  // Each node has a reserve for its own two decoders.
  start(72 * kMiB + Numa::probe().node_count() * 2 * kFrameSize);
  const OpenModel model(*pager, sample.capsule);
  EXPECT_LE(disk_bytes_of_pass(model), std::filesystem::file_size(sample.capsule) * 101 / 100);
  const uint64_t faults = pager->stats().faults;
  EXPECT_EQ(disk_bytes_of_pass(model), 0U);
  EXPECT_EQ(pager->stats().faults, faults);
  EXPECT_EQ(pager->stats().evicted_bytes, 0U);
}

TEST_P(Model, ACyclicScanKeepsPartOfIt) {
  start(64 * kMiB);
  const OpenModel model(*pager, sample.capsule);
  for (int pass = 0; pass < 3; ++pass) disk_bytes_of_pass(model);
  EXPECT_LT(disk_bytes_of_pass(model), std::filesystem::file_size(sample.capsule) * 3 / 4);
  EXPECT_GT(pager->stats().read_ahead_hits, pager->stats().read_ahead_frames * 3 / 4);
}

TEST_P(Model, RowsComeAsPagesAndALaterScanAsWholeFrames) {
  constexpr size_t kSize = 64 * kMiB;
  constexpr size_t kRow = 4 * kKiB;
  constexpr size_t kRows = 400;
  write_generated_model(dir / "table.safetensors", {{"table", kSize}});
  const std::vector<std::byte> expected = bf16_weights(kSize, 0);
  start(24 * kMiB);
  const OpenModel table(*pager, dir / "table.safetensors", true);
  std::mt19937 random(1);
  for (size_t i = 0; i < kRows; ++i) {
    const size_t at = random() % (kSize / kRow) * kRow;
    ASSERT_TRUE(holds_bytes(table.space->data() + at, Bytes(expected).subspan(at, kRow)));
  }
  EXPECT_LE(pager->stats().disk_read_bytes, 16 * kRows * kRow);

  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(holds_bytes(table.space->data(), expected));
  const PagerStats before = pager->stats();
  EXPECT_TRUE(holds_bytes(table.space->data(), expected));
  EXPECT_LE(pager->stats().faults - before.faults, 3 * kSize / kFrameSize);
  EXPECT_GE(pager->stats().read_ahead_hits - before.read_ahead_hits, kSize / kFrameSize / 2);
  expect_within_budget();
}

TEST_P(Model, AScanInTwoPlacesOrBackwardsIsNotTakenForLookUps) {
  constexpr size_t kPages = 32 * kPagesPerFrame;
  write_generated_model(dir / "table.safetensors", {{"table", kPages * kPageSize}});
  start(32 * kMiB);
  const auto faults_of = [&](auto page_at) {
    const OpenModel table(*pager, dir / "table.safetensors");
    const uint64_t before = pager->stats().faults;
    for (size_t i = 0; i < kPages; ++i) touch(table.space->data() + page_at(i) * kPageSize);
    return pager->stats().faults - before;
  };
  EXPECT_LT(faults_of([](size_t i) { return i / 2 + i % 2 * (kPages / 2); }), kPages / 16);
  EXPECT_LT(faults_of([](size_t i) { return kPages - 1 - i; }), kPages / 16);
}

TEST_P(Model, ThirtyTwoThreadsThatSplitEachTensorAreReadAheadForAsOne) {
  constexpr size_t kThreads = 32;
  start(40 * kMiB);
  const OpenModel model(*pager, sample.capsule);
  constexpr size_t kSettling = 4;
  constexpr size_t kCounted = 8;
  PagerStats before{};
  std::barrier barrier(kThreads);
  std::atomic<size_t> wrong = 0;
  on_threads(kThreads, [&](size_t thread) {
    for (size_t pass = 0; pass < kSettling + kCounted; ++pass) {
      if (thread == 0 && pass == kSettling) before = pager->stats();
      for (const Tensor& tensor : model.tensors) {
        const size_t first = tensor.size * thread / kThreads;
        const Bytes part = Bytes(sample.contents.at(tensor.name))
                               .subspan(first, tensor.size * (thread + 1) / kThreads - first);
        wrong += holds_bytes(model.space->data() + tensor.offset + first, part) ? 0 : 1;
        barrier.arrive_and_wait();
      }
    }
  });
  EXPECT_EQ(wrong, 0U);
  const PagerStats after = pager->stats();
  EXPECT_LT(after.disk_read_bytes - before.disk_read_bytes,
            kCounted * std::filesystem::file_size(sample.capsule));
  EXPECT_GE(after.read_ahead_hits - before.read_ahead_hits, kCounted * 10);
  expect_within_budget();
}

TEST_P(Model, TheOneInUseTakesOverFromAnother) {
  start(110 * kMiB);
  const OpenModel first(*pager, sample.capsule);
  const OpenModel second(*pager, sample.source);
  for (int pass = 0; pass < 2; ++pass) disk_bytes_of_pass(first);
  for (int pass = 0; pass < 4; ++pass) disk_bytes_of_pass(second);
  const uint64_t evicted = pager->stats().evicted_bytes;
  EXPECT_EQ(disk_bytes_of_pass(second), 0U);
  EXPECT_EQ(pager->stats().evicted_bytes, evicted);
}

TEST_P(Model, SixtyFourReadersShareTheSmallestBudget) {
  start(kMinimumBudget);
  const OpenModel first(*pager, sample.capsule);
  const OpenModel second(*pager, sample.source);
  std::atomic<size_t> right = 0;
  constexpr size_t kEach = 6;
  on_threads(64, [&](size_t thread) {
    const OpenModel& model = thread % 2 == 0 ? first : second;
    for (size_t i = 0; i < kEach; ++i) {
      right += model.is_right(model.tensors[(thread * 7 + i) % model.tensors.size()]) ? 1 : 0;
    }
  });
  EXPECT_EQ(right, 64 * kEach);
  expect_within_budget();
}

TEST_P(Model, LoadsThatStraddleFramesFinishInACrowd) {
  start(kMinimumBudget);
  const OpenModel model(*pager, sample.capsule);
  const size_t frames = model.pages.count / kPagesPerFrame;
  std::vector<uint64_t> expected(frames);
  for (size_t frame = 1; frame < frames; ++frame) {
    ASSERT_OK(model.space->read(frame * kFrameSize - 4,
                                std::as_writable_bytes(std::span(&expected[frame], 1))));
  }
  std::atomic<size_t> wrong = 0;
  on_threads(300, [&](size_t thread) {
    for (size_t i = 0; i < 8; ++i) {
      const size_t frame = 1 + (thread + i * 5) % (frames - 1);
      uint64_t word = 0;
      std::memcpy(&word, model.space->data() + frame * kFrameSize - 4, sizeof word);
      wrong += word == expected[frame] ? 0 : 1;
    }
  });
  EXPECT_EQ(wrong, 0U);
  expect_within_budget();
}

TEST_P(Model, FollowsTheBudgetDownAndUp) {
  start(128 * kMiB);
  const OpenModel model(*pager, sample.capsule);
  disk_bytes_of_pass(model);
  EXPECT_THAT(pager->set_budget(kMiB), FailsWith(EINVAL, "too small"));
  ASSERT_OK(pager->set_budget(20 * kMiB));
  EXPECT_LE(pager->stats().used_bytes, 20 * kMiB);
  disk_bytes_of_pass(model);
  ASSERT_OK(pager->set_budget(128 * kMiB));
  for (int pass = 0; pass < 2; ++pass) disk_bytes_of_pass(model);
  EXPECT_EQ(disk_bytes_of_pass(model), 0U);
}

TEST_P(Model, CopiesOutWithoutBecomingResident) {
  start(kMinimumBudget);
  const OpenModel model(*pager, sample.capsule);
  std::mt19937 random(1);
  for (const Tensor& tensor : model.tensors) {
    const size_t start = random() % tensor.size;
    std::vector<std::byte> copy(random() % (tensor.size - start + 1));
    ASSERT_OK(model.space->read(tensor.offset + start, copy));
    EXPECT_TRUE(holds_bytes(sample.contents.at(tensor.name).data() + start, copy));
  }
  EXPECT_EQ(pager->stats().resident_bytes, 0U);
}

TEST_P(Model, HeldPagesStayAndLeaveRoomToWork) {
  start(24 * kMiB);
  const OpenModel model(*pager, sample.capsule);
  const PageRange held{100, 8 * kMiB / kPageSize};
  ASSERT_OK(model.space->hold(held));
  ASSERT_OK(model.space->hold({100, 1}));
  EXPECT_THAT(model.space->hold(model.pages), FailsWith(ENOMEM, "no room to work"));
  EXPECT_THAT(pager->set_budget(kMinimumBudget), FailsWith(EBUSY, "is held"));
  EXPECT_EQ(pager->stats().held_bytes, 8 * kMiB);
  EXPECT_EQ(model.count_wrong(), 0U);

  const uint64_t faults = pager->stats().faults;
  for (uint64_t page = held.first; page < held.end(); ++page)
    touch(model.space->data() + page * kPageSize);
  EXPECT_EQ(pager->stats().faults, faults);

  ASSERT_OK(model.space->release(held));
  EXPECT_THAT(model.space->release(held), FailsWith(EINVAL, "not held"));
  EXPECT_EQ(pager->stats().held_bytes, kPageSize);
  expect_within_budget();
}

TEST_P(Model, PrefetchSavesTheFaults) {
  start(128 * kMiB);
  const OpenModel model(*pager, sample.capsule);
  model.space->prefetch(model.pages);
  ASSERT_TRUE(
      eventually([&] { return model.space->counters().resident_pages >= model.pages.count; }));
  EXPECT_EQ(model.count_wrong(), 0U);
  EXPECT_EQ(pager->stats().faults, 0U);
}

TEST_P(Model, WritesSurviveEvictionAndLeaveTheFileAlone) {
  const std::vector<std::byte> file = read_file(sample.capsule);
  start(24 * kMiB);
  const OpenModel model(*pager, sample.capsule, true);
  EXPECT_EQ(model.count_wrong(), 0U);
  EXPECT_EQ(model.space->counters().compressed.pages, 0U) << "unchanged pages are only dropped";

  const auto flip_some = [&] {
    for (const Tensor& tensor : model.tensors) {
      for (size_t at = 7; at < tensor.size; at += 2 * kPageSize) {
        model.space->data()[tensor.offset + at] ^= std::byte{1};
      }
    }
  };
  flip_some();
  EXPECT_EQ(model.count_wrong(), model.tensors.size());
  flip_some();
  EXPECT_EQ(model.count_wrong(), 0U);
  EXPECT_GT(pager->stats().disk_written_bytes, 0U);
  EXPECT_TRUE(read_file(sample.capsule) == file);
  expect_within_budget();
}

TEST_P(Model, SleepsInThePoolOrOnDiskAndWakes) {
  start(256 * kMiB);
  const OpenModel model(*pager, sample.source, true);
  disk_bytes_of_pass(model);
  model.space->data()[model.tensors[0].offset] ^= std::byte{1};

  model.space->sleep(model.pages, Space::Depth::kPool);
  EXPECT_EQ(pager->stats().resident_bytes, 0U);
  EXPECT_LT(pager->stats().used_bytes, 52 * kMiB);
  const uint64_t read = pager->stats().disk_read_bytes;
  ASSERT_OK(model.space->wake(model.pages));
  EXPECT_EQ(pager->stats().disk_read_bytes, read);
  EXPECT_EQ(pager->stats().pool_bytes, 0U);

  model.space->sleep(model.pages, Space::Depth::kDisk);
  ASSERT_OK(pager->spill_pool());
  EXPECT_LT(pager->stats().used_bytes, kMiB);
  ASSERT_OK(model.space->wake(model.pages));
  const uint64_t faults = pager->stats().faults;
  EXPECT_EQ(model.count_wrong(), 1U);
  EXPECT_EQ(pager->stats().faults, faults);
}

TEST_P(Model, ClosingGivesEverythingBack) {
  start(40 * kMiB);
  for (int round = 0; round < 8; ++round) {
    const OpenModel model(*pager, sample.capsule, round % 2 == 0);
    model.space->prefetch(model.pages);
    for (int i = 0; i < round * 8; ++i) EXPECT_TRUE(model.is_right(model.tensors[i]));
  }
  pager->trim();
  const PagerStats stats = pager->stats();
  EXPECT_EQ(stats.resident_bytes + stats.pool_bytes + stats.buffer_bytes + stats.managed_bytes, 0U);
  EXPECT_EQ(stats.bookkeeping_bytes, stats.pool.table_bytes);
}

TEST_P(Model, CallsReportADamagedPageAndItsNeighboursAreFine) {
  start(64 * kMiB);
  const OpenModel model(*pager, damaged_capsule(300));
  std::vector<std::byte> page(kPageSize);
  EXPECT_THAT(model.space->read(300 * kPageSize, page), FailsWith(EIO, "damaged.memx"));
  EXPECT_THAT(model.space->hold({299, 3}), FailsWith(EIO, "damaged.memx"));
  EXPECT_EQ(pager->stats().held_bytes, 0U);
  for (const uint64_t neighbour : {299, 301}) {
    ASSERT_OK(model.space->read(neighbour * kPageSize, page));
    EXPECT_TRUE(holds_bytes(model.space->data() + neighbour * kPageSize, page));
  }
}

TEST_P(Model, TouchingADamagedPageRaisesSigbus) {
  const std::string path = damaged_capsule(300);
  const auto scan = [&] {
    std::signal(SIGBUS, SIG_DFL);
    start(32 * kMiB);
    OpenModel(*pager, path).count_wrong();
  };
  EXPECT_EXIT(scan(), testing::KilledBySignal(SIGBUS), "damaged.memx.*checksum");
}

TEST_P(Model, AFileCutShortWhileOpenRaisesSigbus) {
  std::filesystem::copy_file(sample.source, dir / "cut.safetensors");
  const auto scan = [&] {
    std::signal(SIGBUS, SIG_DFL);
    start(32 * kMiB);
    const OpenModel model(*pager, dir / "cut.safetensors");
    std::filesystem::resize_file(dir / "cut.safetensors", 9 * kMiB);
    model.count_wrong();
  };
  EXPECT_EXIT(scan(), testing::KilledBySignal(SIGBUS), "cut.safetensors.*(truncated|changed)");
}

TEST_P(Model, APlainFileRewrittenWhileOpenIsRefusedButOneReplacedIsNot) {
  start(32 * kMiB);
  const std::string path = dir / "copy.safetensors";
  std::vector<std::byte> other = read_file(sample.source);
  other.back() ^= std::byte{1};

  std::filesystem::copy_file(sample.source, path);
  const OpenModel replaced(*pager, path);
  write_file(dir / "new", other);
  std::filesystem::rename(dir / "new", path);
  EXPECT_EQ(replaced.count_wrong(), 0U);

  const OpenModel rewritten(*pager, path);
  write_file(path, read_file(sample.source));
  std::vector<std::byte> page(kPageSize);
  EXPECT_THAT(rewritten.space->read(0, page), FailsWith(EIO, "changed while it was open"));
  EXPECT_THAT(rewritten.space->hold({0, 1}), FailsWith(EIO, "changed while it was open"));
}

TEST_P(Model, WritingToAReadOnlyOneEndsTheProcess) {
  const auto write = [&] {
    start(32 * kMiB);
    const OpenModel model(*pager, sample.capsule);
    *static_cast<volatile std::byte*>(model.space->data() + 5) = std::byte{1};
  };
  EXPECT_DEATH(write(), "model.memx.*read-only.*MEMX_MODEL_WRITABLE");
}

}  // namespace
}  // namespace memx::test
