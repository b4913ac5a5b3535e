#include "uffd/policy/decoders.h"

#include "core/units.h"
#include "tests/support/expect.h"
#include "uffd/policy/shares.h"

namespace memx::test {
namespace {

/// A tick is what one core takes to decode a frame, at 4 GB/s.
constexpr double kGigabytesPerCore = 4;

struct Outcome {
  double gigabytes_a_second;
  double share_stalled;
  size_t most_decoders;
};

/// A team that uses `appetite` frames in a tick, and spins while one of its threads waits for a
/// frame. Read-ahead keeps 256 frames decoded or ready to be.
Outcome replay(size_t cores, size_t team, size_t appetite, uint64_t budget = 256 * kGiB) {
  constexpr size_t kAhead = 256;
  constexpr size_t kTicks = 1000;
  size_t decoded = 0, used = 0, stalled = 0, most = 0;
  for (size_t tick = 0; tick < kTicks; ++tick) {
    const bool waits = decoded < appetite;
    const size_t backlog = kAhead - decoded;
    const size_t decoders = std::min(
        backlog, decoders_to_run({.cores = cores,
                                  .running_readers = team - (waits ? 1 : 0),
                                  .reader_waits = waits,
                                  .backlog = backlog,
                                  .most = std::min(decoders_for(budget), workers_for(cores))}));
    most = tick < kTicks / 2 ? 0 : std::max(most, decoders);
    const size_t eaten = std::min(decoded, appetite);
    decoded += decoders - eaten;
    used += eaten;
    stalled += waits ? 1 : 0;
  }
  return {static_cast<double>(used) * kGigabytesPerCore / kTicks,
          static_cast<double>(stalled) / kTicks, most};
}

TEST(Decoders, ATeamThatSpinsOnEveryCoreIsStillFed) {
  EXPECT_GE(replay(64, 64, 100).gigabytes_a_second, 100);
  EXPECT_GE(replay(128, 128, 100).gigabytes_a_second, 200);
  EXPECT_GE(replay(128, 128, 100, 4 * kGiB).gigabytes_a_second, 100);
}

TEST(Decoders, TheBacklogBringsThemBeforeAReaderHasToWait) {
  const Outcome outcome = replay(128, 128, 25);
  EXPECT_GE(outcome.gigabytes_a_second, 99);
  EXPECT_LT(outcome.share_stalled, 0.005);
}

TEST(Decoders, ASlowTeamKeepsItsCores) {
  EXPECT_LE(replay(128, 128, 3).most_decoders, 3U);
  EXPECT_LE(replay(128, 128, 1000).most_decoders, 64U);
}

TEST(Decoders, OnTwoCoresTheyNeverTakeAReadersCore) {
  for (const bool waits : {false, true}) {
    for (const size_t backlog : {0, 1, 2, 14, 1000}) {
      EXPECT_EQ(decoders_to_run({2, 0, waits, backlog, 8}), 2U);
      EXPECT_EQ(decoders_to_run({2, 1, waits, backlog, 8}), 1U);
      EXPECT_EQ(decoders_to_run({2, 31, waits, backlog, 8}), 1U);
    }
  }
}

TEST(Decoders, KeepToTheReserve) {
  EXPECT_EQ(decoders_to_run({128, 0, true, 500, 3}), 3U);
  EXPECT_EQ(decoders_to_run({1, 5, true, 500, 0}), 1U);
}

TEST(Decoders, ALargeMachineHasEnoughThreadsHoweverItIsDivided) {
  for (const size_t nodes : {1, 2, 4, 8}) EXPECT_GE(nodes * workers_for(128 / nodes), 64U);
  EXPECT_EQ(workers_for(0), 2U);
  EXPECT_EQ(workers_for(12), 12U);
  EXPECT_EQ(workers_for(1024), 64U);
}

}  // namespace
}  // namespace memx::test
