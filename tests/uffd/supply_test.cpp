// Leases of matrices: what stays packed, what is read, and what they live through.
#include <filesystem>
#include <fstream>
#include <random>
#include <set>
#include <thread>

#include "tests/uffd/pager_fixture.h"
#include "uffd/page_lease.h"

namespace memx::test {
namespace {

using Buffer = std::vector<std::byte>;

class Supply : public PagerTest {
 protected:
  static PageRange pages_of(const Tensor& tensor) {
    return PageRange::covering(tensor.offset, tensor.size);
  }

  static Result<Buffer> read_as_matrix(const OpenModel& model, const Tensor& tensor) {
    Buffer bytes(tensor.size);
    MEMX_TRY(model.space->read(tensor.offset, bytes, pages_of(tensor)));
    return bytes;
  }

  bool is_right(const OpenModel& model, const Tensor& tensor) const {
    // As in a real model, small tensors are read through their pointers.
    if (tensor.size <= kPageSize) return model.is_right(tensor);
    return holds_bytes(must(read_as_matrix(model, tensor)).data(), sample.contents.at(tensor.name));
  }

  /// Returns the bytes that it read from the disk.
  uint64_t pass(const OpenModel& model, std::span<const Tensor> order = {}) const {
    const uint64_t before = pager->stats().disk_read_bytes;
    for (const Tensor& tensor : order.empty() ? model.tensors : order) {
      EXPECT_TRUE(is_right(model, tensor)) << tensor.name;
    }
    return pager->stats().disk_read_bytes - before;
  }

  static uint64_t size_of(const OpenModel& model) { return model.pages.count * kPageSize; }
  static uint64_t on_disk(const OpenModel& model) {
    return model.space->census(model.pages).disk_pages * kPageSize;
  }
  static const Tensor& largest(const OpenModel& model) {
    return *std::ranges::max_element(model.tensors, {}, &Tensor::size);
  }

  const SampleModel& sample = SampleModel::get();
};
MEMX_ON_ALL_PATHS(Supply);

TEST_P(Supply, PacksAModelThatDoesNotFitPlainAndThenNeedsNoReadOrFault) {
  for (const std::string& path : {sample.source, sample.capsule}) {
    start(64 * kMiB);
    const OpenModel model(*pager, path, true);
    ASSERT_GT(size_of(model), 64 * kMiB);
    for (int settling = 0; settling < 3; ++settling) pass(model);
    const uint64_t faults = pager->stats().faults;
    EXPECT_EQ(pass(model), 0U);
    EXPECT_EQ(pager->stats().faults, faults);
    const Census census = model.space->census(model.pages);
    EXPECT_LE(census.resident_pages, kPagesPerFrame + model.tensors.size());
    EXPECT_NEAR(
        static_cast<double>(census.pool_bytes) / static_cast<double>(census.pool_pages * kPageSize),
        0.752, 0.01);
    expect_within_budget();
  }
}

TEST_P(Supply, ReadsAheadInTheOrderOfTheCallsAndOnlyWhatHasNoPlace) {
  // On a clock that stands, no measured speed changes which frames have places.
  start(40 * kMiB, fake_clock);
  const OpenModel model(*pager, sample.source);
  std::vector<Tensor> order = model.tensors;
  std::ranges::shuffle(order, std::mt19937(7));
  for (int settling = 0; settling < 6; ++settling) pass(model, order);

  constexpr uint64_t kPasses = 8;
  const PagerStats before = pager->stats();
  uint64_t read = 0;
  for (uint64_t i = 0; i < kPasses; ++i) read += pass(model, order);
  EXPECT_LE(on_disk(model), size_of(model) - 24 * kMiB);
  EXPECT_LE(read / kPasses, on_disk(model) * 11 / 10);
  const uint64_t hits = pager->stats().read_ahead_hits - before.read_ahead_hits;
  EXPECT_GE(hits * kFrameSize, read * 9 / 10);
  expect_within_budget();
}

/// Takes the model's large tensors as layers of experts, several to a frame.
class Experts : public Supply {
 protected:
  static constexpr uint64_t kExpertPages = 24;
  struct Expert {
    const Tensor* tensor;
    PageRange pages;
  };

  static std::vector<Expert> experts_of(const OpenModel& model) {
    std::vector<Expert> experts;
    for (const Tensor& tensor : model.tensors) {
      for (uint64_t i = 0; (i + 1) * kExpertPages * kPageSize <= tensor.size; ++i) {
        experts.push_back({&tensor, {pages_of(tensor).first + i * kExpertPages, kExpertPages}});
      }
    }
    std::ranges::shuffle(experts, std::mt19937(5));
    return experts;
  }

  static std::discrete_distribution<size_t> skewed(size_t count) {
    return {count, 0, static_cast<double>(count), [](double rank) { return 1 / (rank + 1); }};
  }

  /// Announces and reads four. Returns the bytes of those that were not in memory.
  uint64_t step(const OpenModel& model, const std::vector<Expert>& experts,
                std::mt19937& random) const {
    auto choice = skewed(experts.size());
    std::set<size_t> chosen;
    while (chosen.size() < 4) chosen.insert(choice(random));
    std::vector<PageRange> matrices;
    uint64_t missing = 0;
    for (const size_t index : chosen) {
      matrices.push_back(experts[index].pages);
      missing += model.space->census(matrices.back()).disk_pages * kPageSize;
    }
    model.space->expect(matrices);
    Buffer bytes(kExpertPages * kPageSize);
    for (const size_t index : chosen) {
      const auto& [tensor, pages] = experts[index];
      const uint64_t offset = pages.first * kPageSize;
      EXPECT_OK(model.space->read(offset, bytes, pages));
      const std::byte* expected = &sample.contents.at(tensor->name)[offset - tensor->offset];
      EXPECT_EQ(std::memcmp(bytes.data(), expected, bytes.size()), 0);
    }
    return missing;
  }
};
MEMX_ON_ALL_PATHS(Experts);

TEST_P(Experts, AreReadOnlyIfTheyAreChosenAndMissingAndThePopularOnesStay) {
  start(36 * kMiB);
  const OpenModel model(*pager, sample.source);
  const std::vector<Expert> experts = experts_of(model);
  std::mt19937 random(1);
  for (int settling = 0; settling < 300; ++settling) step(model, experts, random);

  const PagerStats before = pager->stats();
  uint64_t missing = 0;
  for (int i = 0; i < 150; ++i) missing += step(model, experts, random);
  const PagerStats after = pager->stats();
  const uint64_t read = after.disk_read_bytes - before.disk_read_bytes;
  RecordProperty("read_per_missing_percent", static_cast<int>(read * 100 / missing));
  EXPECT_LE(read, missing * 115 / 100);
  EXPECT_GT(after.read_ahead_hits - before.read_ahead_hits,
            missing / (kExpertPages * kPageSize) / 2);
  for (const Expert& popular : std::span(experts).first(12)) {
    EXPECT_EQ(model.space->census(popular.pages).disk_pages, 0U);
  }
  expect_within_budget();
}

TEST_P(Experts, ServeThreadsWhileTheBudgetChangesAndPointersAndAnotherModelAreUsed) {
  start(48 * kMiB);
  const OpenModel model(*pager, sample.capsule, true);
  const std::vector<Expert> experts = experts_of(model);
  {
    const auto serve = [&](const std::stop_token& stop, unsigned seed) {
      std::mt19937 random(seed);
      while (!stop.stop_requested()) step(model, experts, random);
    };
    const std::array threads{std::jthread(serve, 1), std::jthread(serve, 2)};
    for (const uint64_t budget : {kMinimumBudget, 96 * kMiB, 24 * kMiB}) {
      ASSERT_OK(pager->set_budget(budget));
      const OpenModel other(*pager, sample.source);
      std::mt19937 random(3);
      pass(other);
      step(other, experts_of(other), random);
      EXPECT_TRUE(model.is_right(largest(model)));
      model.space->sleep(model.pages, Space::Depth::kDisk);
      pager->audit();
    }
  }
}

TEST_P(Supply, WakesWhatWasPackedAsFarAsTheBudgetHasRoom) {
  for (const uint64_t budget : {64 * kMiB, 40 * kMiB}) {
    start(budget);
    const OpenModel model(*pager, sample.source);
    for (int settling = 0; settling < 3; ++settling) pass(model);
    const uint64_t before = on_disk(model);
    model.space->sleep(model.pages, Space::Depth::kDisk);
    ASSERT_EQ(on_disk(model), size_of(model));
    ASSERT_OK(model.space->wake(model.pages));
    EXPECT_LE(on_disk(model), before + 2 * kFrameSize) << budget;
    expect_within_budget();
    const uint64_t read = pass(model);
    if (budget == 64 * kMiB) {
      EXPECT_EQ(read, 0U);
    }
  }
}

TEST_P(Supply, FollowsTheBudgetDownAndUpWithoutLosingMoreThanItMust) {
  start(128 * kMiB);
  const OpenModel model(*pager, sample.source);
  pass(model);
  pass(model);
  ASSERT_OK(pager->set_budget(40 * kMiB));
  EXPECT_LE(pager->stats().used_bytes, 40 * kMiB);
  EXPECT_LE(on_disk(model), size_of(model) - 20 * kMiB);
  ASSERT_OK(pager->set_budget(kMinimumBudget));
  pass(model);
  ASSERT_OK(pager->set_budget(128 * kMiB));
  pass(model);
  pass(model);
  EXPECT_EQ(pass(model), 0U);
}

TEST_P(Supply, GivesTheRoomToTheModelThatIsInUse) {
  start(72 * kMiB);
  const OpenModel first(*pager, sample.source);
  const OpenModel second(*pager, sample.capsule);
  for (int i = 0; i < 4; ++i) pass(first);
  for (int i = 0; i < 8; ++i) pass(second);
  EXPECT_LE(on_disk(second), 2 * kFrameSize);
  expect_within_budget();
}

TEST_P(Supply, ShowsWritesWhateverItHasPackedOrDelivered) {
  start(24 * kMiB);
  const OpenModel model(*pager, sample.capsule, true);
  auto expected = sample.contents;
  std::mt19937_64 random(11);
  for (int round = 0; round < 6; ++round) {
    for (const Tensor& tensor : model.tensors) {
      // Most likely it is on its way already.
      if (random() % 3 == 0) {
        const uint64_t at = random() % tensor.size;
        model.space->data()[tensor.offset + at] = expected[tensor.name][at] ^= std::byte{0x55};
      }
      ASSERT_TRUE(must(read_as_matrix(model, tensor)) == expected[tensor.name]) << tensor.name;
    }
  }
  expect_within_budget();
}

TEST_P(Supply, ServesThreadsBesidePointersSleepAndAChangingBudget) {
  start(32 * kMiB);
  const OpenModel model(*pager, sample.capsule, true);
  on_threads(6, [&](size_t thread) {
    std::mt19937_64 random(thread);
    for (size_t step = 0; step < 2 * model.tensors.size(); ++step) {
      const Tensor& tensor = model.tensors[(step + 9 * thread) % model.tensors.size()];
      ASSERT_TRUE(thread == 0 ? model.is_right(tensor) : is_right(model, tensor));
      if (thread != 1 || random() % 8 != 0) continue;
      ASSERT_OK(pager->set_budget((16 + random() % 64) * kMiB));
      model.space->sleep(model.pages,
                         random() % 2 == 0 ? Space::Depth::kPool : Space::Depth::kDisk);
      if (random() % 2 == 0) continue;
      ASSERT_OK(model.space->wake(model.pages));
    }
  });
  EXPECT_EQ(pager->stats().overdrafts, 0U);
}

TEST_P(Supply, LeavesNothingWhenAModelIsClosedWithReadsUnderWay) {
  start(24 * kMiB);
  for (int round = 0; round < 4; ++round) {
    const OpenModel model(*pager, sample.capsule);
    pass(model);
    ASSERT_TRUE(is_right(model, largest(model)));
  }
  pager->trim();
  const PagerStats stats = pager->stats();
  EXPECT_EQ(stats.resident_bytes + stats.pool_bytes + stats.buffer_bytes, 0U);
}

TEST_P(Supply, WakingReportsAPackedPageThatWasDamagedMeanwhile) {
  std::vector<std::byte> bytes = read_file(sample.capsule);
  write_file(dir / "damaged.memx", bytes);
  start(128 * kMiB);
  const OpenModel model(*pager, dir / "damaged.memx");
  pass(model);
  model.space->sleep(model.pages, Space::Depth::kDisk);
  std::fstream(dir / "damaged.memx", std::ios::in | std::ios::out | std::ios::binary)
      .seekp(static_cast<std::streamoff>(bytes.size() / 2))
      .put(static_cast<char>(~bytes[bytes.size() / 2]));
  EXPECT_EQ(model.space->wake(model.pages).code(), EIO);
}

TEST_P(Supply, FailsOnlyTheMatrixThatHasADamagedPage) {
  std::vector<std::byte> bytes = read_file(sample.capsule);
  bytes[bytes.size() / 2] ^= std::byte{1};
  write_file(dir / "damaged.memx", bytes);
  for (const uint64_t budget : {kMinimumBudget, 128 * kMiB}) {
    start(budget);
    const OpenModel model(*pager, dir / "damaged.memx");
    for (int round = 0; round < 3; ++round) {
      size_t failures = 0;
      for (const Tensor& tensor : model.tensors) {
        const Result<Buffer> read = read_as_matrix(model, tensor);
        failures += read.ok() ? 0 : 1;
        EXPECT_TRUE(read.ok() ? holds_bytes(read->data(), sample.contents.at(tensor.name))
                              : read.status().code() == EIO);
      }
      EXPECT_EQ(failures, 1U);
    }
  }
}

}  // namespace
}  // namespace memx::test
