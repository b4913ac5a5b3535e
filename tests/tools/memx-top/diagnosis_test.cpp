#include "tools/memx-top/diagnosis.h"

#include <gmock/gmock.h>

#include "core/host/settings.h"
#include "tests/support/expect.h"
#include "tests/tools/memx-top/samples.h"
#include "tools/memx-top/line.h"
#include "uffd/policy/shares.h"

namespace memx::top {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using watch::Totals;

constexpr uint64_t kSecond = 1'000'000'000;

TEST(Rates, AreDifferencesOverTheProcessesOwnTime) {
  Totals before;
  before.time_nanoseconds = 10 * kSecond;
  before.faults = before.disk_read_bytes = before.read_ahead_frames = 1000;
  Totals after = before;
  EXPECT_FALSE(rates_between(before, after));

  after.time_nanoseconds += 2 * kSecond;
  after.faults += 500;
  after.disk_read_bytes += 64;
  after.disk_written_bytes += 32;
  after.read_ahead_frames += 10;
  after.read_ahead_hits += 9;
  // Eight threads, all waiting at once for half of the time.
  after.waiting_nanoseconds = kSecond;
  after.stall_nanoseconds = 8 * kSecond;
  after.disk_stall_nanoseconds = 6 * kSecond;
  const Rates rates = rates_between(before, after).value();
  EXPECT_EQ(rates.faults, 250);
  EXPECT_EQ(rates.read_bytes, 32);
  EXPECT_EQ(rates.written_bytes, 16);
  EXPECT_EQ(rates.read_ahead_hits, 0.9);
  EXPECT_EQ(rates.stalled, 0.5);
  EXPECT_EQ(rates.stalled_on_disk, 0.375);
  EXPECT_FALSE(rates.median_stall || rates.vbar_offloaded || rates.growing);
}

TEST(Rates, PercentilesAreOfTheIntervalAlone) {
  Totals before;
  before.bucket_count = 4;
  before.buckets = {{{kSecond, 1'000'000}, {2 * kSecond, 0}, {4 * kSecond, 0}, {UINT64_MAX, 0}}};
  Totals after = before;
  after.time_nanoseconds = kSecond;
  after.buckets[1].count = 80;
  after.buckets[2].count = 20;
  EXPECT_DOUBLE_EQ(rates_between(before, after)->median_stall.value(), 1 + 50.0 / 80);
  EXPECT_DOUBLE_EQ(rates_between(before, after)->p99_stall.value(), 2 + 2 * 19.0 / 20);
  after.buckets[3].count = 100;
  EXPECT_EQ(rates_between(before, after)->p99_stall, 4);
}

TEST(Rates, TheRatioIgnoresResidentAndUntouchedPages) {
  EXPECT_FALSE(compression_ratio({.resident_bytes = 9, .untouched_bytes = 9}));
  EXPECT_EQ(compression_ratio({9, 2, 4, 9, 4}), 1.5);
}

class Diagnose : public testing::Test {
 protected:
  std::string text() const { return diagnose(process, machine).text; }

  Process process = process_with_model();
  Totals& totals = process.figures.totals;
  Rates& rates = *process.rates;
  Machine machine;
};

TEST_F(Diagnose, NamesWhatIsWaitedFor) {
  EXPECT_EQ(text(), "not waiting for memory: no faults");
  rates.faults = 10;
  rates.stalled = 0.02;
  EXPECT_EQ(text(), "keeping up: waiting 2% of the time");
  rates.stalled = 0.8;
  rates.stalled_on_disk = 0.71;
  EXPECT_EQ(text(), "waiting on disk 71% of the time: a budget of 5.2 GiB would end that");
  EXPECT_EQ(diagnose(process, machine).level, Diagnosis::Level::kBad);
  rates.stalled_on_disk = 0.1;
  EXPECT_THAT(text(), StartsWith("waiting on decoding 80% of the time"));
  totals.split.encoded_bytes = totals.split.disk_bytes;
  EXPECT_THAT(text(), StartsWith("waiting for pages 80%"));
  rates.growing = true;
  EXPECT_THAT(text(), StartsWith("waiting for new memory 80%"));
  rates.written_bytes = 1e9;
  EXPECT_THAT(text(), StartsWith("waiting on spilling 80%"));
}

TEST_F(Diagnose, OffersNoBudgetThatIsOutOfReachOrNoHelp) {
  rates.stalled = rates.stalled_on_disk = 0.3;
  totals.reachable_budget_bytes = 3 * kGiB;
  EXPECT_THAT(text(), HasSubstr("it needs 5.2 GiB, but can get only 3.0 GiB"));
  totals.budget_bytes = 8 * kGiB;
  EXPECT_THAT(text(), HasSubstr("it all fits"));
}

TEST_F(Diagnose, AsksForThePackedSizeOfWhatIsMultiplied) {
  totals.multiplied_bytes = totals.model_bytes;
  EXPECT_EQ(text(), "keeping up: 5.0 GiB is multiplied from its stored form");
  rates.stalled = rates.stalled_on_disk = 0.3;
  EXPECT_THAT(text(), HasSubstr("a budget of 4.0 GiB would end that"));
}

TEST_F(Diagnose, KnowsTheOtherCauses) {
  machine.pressure = Pressure{.some = 0.23};
  EXPECT_THAT(text(), HasSubstr("the machine stalls for memory 23% of the time"));

  watch::Area& vbar = process.figures.areas.emplace_back();
  vbar.kind = watch::Area::Kind::kVbar;
  vbar.size_bytes = 12 * kGiB;
  vbar.watermark_bytes = 9 * kGiB;
  vbar.offloaded_faults = 1;
  rates.vbar_offloaded = 0.25;
  EXPECT_EQ(text(),
            "25% of its VBAR faults find no room on the GPU: 3.0 GiB is above the watermarks");

  rates.overdrafts = 1;
  totals.used_bytes += 40 * kMiB;
  EXPECT_THAT(text(), StartsWith("40 MiB over its budget"));
  process.state = Process::State::kSilent;
  EXPECT_THAT(text(), StartsWith("no new figures"));
  process.state = Process::State::kStopped;
  EXPECT_THAT(text(), StartsWith("stopped"));
}

TEST_F(Diagnose, CountsUntouchedMemoryOnlyWhileItIsBeingFilled) {
  const uint64_t before = sufficient_budget(totals, false);
  totals.managed_bytes += 100 * kGiB;
  EXPECT_EQ(sufficient_budget(totals, false), before);
  EXPECT_GT(sufficient_budget(totals, true), 105 * kGiB);
}

// Real processes check this for small models. The policy can be asked about any size.
TEST(SufficientBudget, AsShownMakesThePolicyKeepEveryFrame) {
  for (const uint64_t nodes : {1, 2, 8}) {
    for (uint64_t size = kMiB; size < 4096 * kGiB; size += size / 7) {
      Totals totals;
      totals.managed_bytes = totals.model_bytes = size;
      totals.model_count = 1;
      totals.node_count = nodes;
      const uint64_t named = sufficient_budget(totals, false);
      const uint64_t budget = test::must(parse_size(size_text(named), 0));
      ASSERT_NEAR(static_cast<double>(budget), static_cast<double>(named), 1) << size_text(named);
      ASSERT_GE(budget, 16 * kMiB);

      const uint64_t reserve = std::min<uint64_t>(decoders_for(budget), nodes * 64) * kFrameSize;
      const uint64_t tables = size * 3 / 1000;
      const uint64_t frames = divide_up(size, kFrameSize);
      const Shares shares = divide_budget(
          {.available = budget - reserve - tables, .readers = 4, .models = frames * kFrameSize});
      ASSERT_GE(shares.kept_frames, frames) << size << " bytes on " << nodes << " nodes";
    }
  }
}

TEST(SufficientBudget, LetsAHeapLeaveTheRing) {
  for (const uint64_t readers : {1, 4, 64}) {
    for (uint64_t size = 64 * kMiB; size < 4096 * kGiB; size += size / 7) {
      Totals totals;
      totals.managed_bytes = totals.touched_heap_bytes = size;
      totals.core_count = readers;
      const uint64_t budget = sufficient_budget(totals, false);
      const uint64_t reserve = std::min<uint64_t>(decoders_for(budget), 64) * kFrameSize;
      const Shares shares = divide_budget({.available = budget - reserve - size * 3 / 1000,
                                           .readers = std::min(readers, size / (32 * kMiB)),
                                           .owned = size,
                                           .owned_streams = true});
      ASSERT_GE(shares.owned_limit, size + size / 3) << size << " bytes, " << readers << " readers";
    }
  }
}

}  // namespace
}  // namespace memx::top
