// Two pagers on one model, which meet as two processes would.
#include <filesystem>
#include <fstream>

#include "tests/support/commons.h"
#include "tests/uffd/pager_fixture.h"

namespace memx::test {
namespace {

constexpr uint64_t kAmple = 256 * kMiB;

class Sharing : public PagerTest {
 protected:
  void TearDown() override {
    PagerTest::TearDown();
    if (other) other->audit();
  }

  void start_both(uint64_t budget, uint64_t other_budget) {
    start(budget);
    other = must(Pager::create(settings(other_budget)));
  }

  /// Reads large tensors as matrices. Returns how many differ.
  size_t multiply_all(const OpenModel& model) const {
    size_t wrong = 0;
    for (const Tensor& tensor : model.tensors) {
      if (tensor.size <= kPageSize) continue;
      std::vector<std::byte> bytes(tensor.size);
      EXPECT_OK(
          model.space->read(tensor.offset, bytes, PageRange::covering(tensor.offset, tensor.size)));
      wrong += holds_bytes(bytes.data(), sample.contents.at(tensor.name)) ? 0 : 1;
    }
    return wrong;
  }

  static uint64_t size_of(const OpenModel& model) { return model.pages.count * kPageSize; }

  std::string copy_of_source() const {
    std::filesystem::copy_file(sample.source, dir / "model.safetensors");
    return dir / "model.safetensors";
  }

  const SampleModel& sample = SampleModel::get();
  std::unique_ptr<Pager> other;
};
MEMX_ON_ALL_PATHS(Sharing);

TEST_P(Sharing, ASecondReaderOfPointersReadsNothingAndAddsNoCopy) {
  start_both(kAmple, kAmple);
  for (const std::string& path : {sample.source, sample.capsule}) {
    const OpenModel first(*pager, path);
    ASSERT_EQ(first.count_wrong(), 0U);
    EXPECT_EQ(pager->stats().shared_bytes, 0U);
    const OpenModel second(*other, path, true);
    EXPECT_EQ(second.count_wrong(), 0U);
    EXPECT_EQ(other->stats().disk_read_bytes, 0U);
    EXPECT_NEAR(static_cast<double>(commons_bytes()), static_cast<double>(size_of(first)), 3e6);

    (void)pager->stats();
    const PagerStats two = other->stats(), one = pager->stats();
    EXPECT_GE(two.resident_bytes, size_of(first));
    EXPECT_GE(two.shared_bytes, size_of(first));
    const uint64_t own = one.used_bytes - one.shared_bytes + two.used_bytes - two.shared_bytes;
    EXPECT_NEAR(static_cast<double>(one.proportional_bytes + two.proportional_bytes - own),
                static_cast<double>(commons_bytes()), 1e5);
  }
  EXPECT_TRUE(open_commons().empty());
}

TEST_P(Sharing, MatricesAreSharedInThePackedForm) {
  start_both(kAmple, kAmple);
  for (const std::string& path : {sample.source, sample.capsule}) {
    const OpenModel first(*pager, path, true), second(*other, path, true);
    ASSERT_EQ(multiply_all(first), 0U);
    EXPECT_EQ(multiply_all(second), 0U);
    EXPECT_EQ(other->stats().disk_read_bytes, 0U);
    pager->trim();
    EXPECT_LT(commons_bytes(), size_of(first) * 77 / 100);
    EXPECT_GT(other->stats().shared_bytes, size_of(first) * 74 / 100);
    EXPECT_LT(other->stats().pool_bytes, size_of(first) * 77 / 100);
  }
}

TEST_P(Sharing, AWorkerKeepsNoBuffersOnceAllIsPacked) {
  start(kAmple, fake_clock);
  const OpenModel model(*pager, sample.source);
  for (int pass = 0; pass < 3; ++pass) ASSERT_EQ(multiply_all(model), 0U);
  EXPECT_LT(pager->stats().buffer_bytes, kFrameSize);
}

TEST_P(Sharing, WhatIsSharedInAnyFormSavesAReadEvenWithoutRoomToKeepIt) {
  start_both(kAmple, 20 * kMiB);
  const OpenModel first(*pager, sample.capsule), second(*other, sample.capsule);
  ASSERT_EQ(multiply_all(first), 0U);
  EXPECT_EQ(multiply_all(second), 0U);
  EXPECT_EQ(second.count_wrong(), 0U);
  // The padding of the last frame is in no chunk, and neither are a few small tensors.
  EXPECT_LE(other->stats().disk_read_bytes, kFrameSize);
  EXPECT_LE(other->stats().peak_used_bytes, 20 * kMiB + kFrameSize);
}

TEST_P(Sharing, WithSmallBudgetsBothKeepTheSameFrames) {
  start_both(48 * kMiB, 48 * kMiB);
  // So that the two regions have different numbers.
  const auto heap = heap_of(kPageSize);
  const OpenModel first(*pager, sample.source), second(*other, sample.source);
  for (int pass = 0; pass < 4; ++pass) {
    on_threads(2, [&](size_t which) { EXPECT_EQ(multiply_all(which == 0 ? first : second), 0U); });
  }
  pager->trim();
  other->trim();
  const uint64_t kept = std::max(pager->stats().shared_bytes, other->stats().shared_bytes);
  EXPECT_GT(kept, 20 * kMiB);
  EXPECT_LT(commons_bytes(), kept * 5 / 4);
  expect_within_budget();
}

TEST_P(Sharing, OneThatPagesAloneTakesOverWhatALaterOneOffers) {
  start_both(48 * kMiB, 48 * kMiB);
  const OpenModel first(*pager, sample.source);
  for (int pass = 0; pass < 2; ++pass) ASSERT_EQ(first.count_wrong(), 0U);
  // It offers no plain frames. If the disk is slow it has a pool, whose copies lie in the commons.
  EXPECT_TRUE(eventually([&] {
    pager->trim();
    return commons_bytes() < pager->stats().pool_bytes + 64 * kKiB;
  }));
  const OpenModel second(*other, sample.source);
  EXPECT_TRUE(eventually([&] {
    EXPECT_EQ(first.count_wrong() + second.count_wrong(), 0U);
    const uint64_t least = std::min(pager->stats().shared_bytes, other->stats().shared_bytes);
    return least >= 24 * kMiB && commons_bytes() < least * 5 / 4;
  }));
}

TEST_P(Sharing, AWriteStaysPrivateAndSurvivesEviction) {
  start_both(kAmple, kAmple);
  const OpenModel reader(*other, sample.source, true), writer(*pager, sample.source, true);
  ASSERT_EQ(reader.count_wrong() + writer.count_wrong(), 0U);
  const auto flip_all = [&] {
    on_threads(4, [&](size_t which) {
      for (size_t at = which * kDiskBlock; at < size_of(writer); at += 5 * kPageSize) {
        writer.space->data()[at] ^= std::byte{0xff};
      }
    });
  };
  flip_all();
  EXPECT_GT(writer.count_wrong(), 0U);
  EXPECT_EQ(reader.count_wrong(), 0U);
  // A thread can write to its copy a moment before the chunk is let go.
  EXPECT_TRUE(eventually([&] { return pager->stats().shared_bytes == 0; }));

  writer.space->sleep(writer.pages, Space::Depth::kDisk);
  flip_all();
  EXPECT_EQ(writer.count_wrong(), 0U);
}

TEST_P(Sharing, NoWriteIsLostWhileFramesAreLentAndTakenBack) {
  start_both(kAmple, kAmple);
  const OpenModel reader(*other, sample.source);
  ASSERT_EQ(reader.count_wrong(), 0U);
  for (int round = 0; round < 6; ++round) {
    const OpenModel model(*pager, sample.source, true);
    std::atomic<int> writers = 3;
    const auto flip = [&](size_t which) {
      for (size_t at = which * kDiskBlock; at < size_of(model); at += kFrameSize / 2) {
        model.space->data()[at] ^= std::byte{1};
      }
    };
    on_threads(5, [&](size_t which) {
      if (which == 3) model.space->prefetch(model.pages);
      while (which == 4 && writers > 0) model.space->sleep(model.pages, Space::Depth::kDisk);
      if (which >= 3) return;
      flip(which);
      --writers;
    });
    for (size_t which = 0; which < 3; ++which) flip(which);
    ASSERT_EQ(model.count_wrong(), 0U);
  }
  EXPECT_EQ(reader.count_wrong(), 0U);
}

TEST_P(Sharing, MemoryGoesBackOnceAllHaveGivenItUp) {
  start_both(kAmple, kAmple);
  for (const bool as_matrices : {false, true}) {
    const OpenModel first(*pager, sample.source), second(*other, sample.source);
    const auto use = [&](const OpenModel& model) {
      return as_matrices ? multiply_all(model) : model.count_wrong();
    };
    ASSERT_EQ(use(first) + use(second), 0U);
    first.space->sleep(first.pages, Space::Depth::kDisk);
    EXPECT_LT(pager->stats().used_bytes, 2 * kMiB);
    EXPECT_GT(commons_bytes(), size_of(first) * 7 / 10);
    EXPECT_EQ(use(second), 0U);

    ASSERT_OK(other->set_budget(32 * kMiB));
    other->trim();
    EXPECT_LT(commons_bytes(), 32 * kMiB);
    second.space->sleep(second.pages, Space::Depth::kDisk);
    EXPECT_LT(commons_bytes(), 64 * kKiB);
    ASSERT_OK(other->set_budget(kAmple));
  }
}

TEST_P(Sharing, SleepersShareTheirCompressedCopy) {
  start_both(kAmple, kAmple);
  const OpenModel first(*pager, sample.source), second(*other, sample.source);
  ASSERT_EQ(first.count_wrong() + second.count_wrong(), 0U);
  first.space->sleep(first.pages, Space::Depth::kPool);
  second.space->sleep(second.pages, Space::Depth::kPool);
  EXPECT_LT(commons_bytes(), size_of(first) * 7 / 10);
  EXPECT_GT(other->stats().shared_bytes, size_of(first) * 6 / 10);
  ASSERT_OK(second.space->wake(second.pages));
  EXPECT_EQ(first.count_wrong() + second.count_wrong(), 0U);
  EXPECT_EQ(other->stats().disk_read_bytes, 0U);
}

TEST_P(Sharing, AFileThatReplacesTheModelIsAnotherModel) {
  start_both(kAmple, kAmple);
  const std::string path = copy_of_source();
  const OpenModel old(*pager, path);
  ASSERT_EQ(old.count_wrong(), 0U);
  std::vector<std::byte> bytes = read_file(path);
  bytes[bytes.size() / 3] ^= std::byte{1};
  write_file(dir / "new", bytes);
  std::filesystem::rename(dir / "new", path);
  EXPECT_EQ(OpenModel(*other, path).count_wrong(), 1U);
  EXPECT_EQ(old.count_wrong(), 0U);
}

TEST_P(Sharing, PagesFromAnotherCountAsSeenWhenTheFileIsWritten) {
  for (const bool changes : {false, true}) {
    start_both(kAmple, kAmple);
    const std::string path = copy_of_source();
    const OpenModel first(*pager, path), second(*other, path);
    ASSERT_EQ(first.count_wrong() + second.count_wrong(), 0U);
    ASSERT_EQ(other->stats().disk_read_bytes, 0U);
    {
      std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
      const auto place = static_cast<std::streamoff>(std::filesystem::file_size(path) / 3);
      const int byte = file.seekg(place).get();
      file.seekp(place).put(static_cast<char>(changes ? ~byte : byte));
    }
    first.space->sleep(first.pages, Space::Depth::kDisk);
    second.space->sleep(second.pages, Space::Depth::kDisk);
    std::vector<std::byte> start(kPageSize);
    EXPECT_EQ(second.space->read(0, start).code(), changes ? EIO : 0);
    std::filesystem::remove(path);
  }
}

TEST_P(Sharing, CanBeTurnedOff) {
  Settings alone = settings(kAmple);
  alone.share = false;
  start(alone);
  const OpenModel model(*pager, sample.source);
  EXPECT_EQ(model.count_wrong(), 0U);
  EXPECT_TRUE(open_commons().empty());
}

}  // namespace
}  // namespace memx::test
