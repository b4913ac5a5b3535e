// Who is woken when a claim ends.
#include "tests/support/expect.h"
#include "tests/support/sleeping_thread.h"
#include "tests/uffd/plain_kind.h"
#include "uffd/table/frame_table.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

class Waiting : public testing::Test, FrameTable::Listener {
 protected:
  void claim(uint64_t index) {
    const Lock lock(table.mutex());
    table.claim(region->frame(index));
  }
  void release(uint64_t index) {
    Lock lock(table.mutex());
    table.release(lock, region->frame(index));
  }
  void wait_for(uint64_t index) {
    Lock lock(table.mutex());
    FrameTable::wait_for_claim(lock, region->frame(index));
  }

  void claim_ended(Frame&) override {}
  void stalls_ended() override {}

  const std::unique_ptr<FaultBackend> backend =
      must(FaultBackend::create(Settings::Faults::kSignalCopy));
  FrameTable table{*backend, Clock::steady(), *this};
  PlainKind kind;
  const std::shared_ptr<Region> region = std::make_shared<Region>(
      1, kind, must(sys::Mapping::create(2 * kFrameSize, kFrameSize)), nullptr, true, UINT64_MAX);
};

TEST_F(Waiting, AReleaseWakesAllWhoWaitForItsFrameAndNobodyElse) {
  claim(0);
  const SleepingThread bystander([&] { wait_for(0); });
  const uint64_t sleeps = bystander.sleeps();
  for (int round = 0; round < 10; ++round) {
    claim(1);
    const SleepingThread first([&] { wait_for(1); });
    const SleepingThread second([&] { wait_for(1); });
    release(1);
  }
  EXPECT_EQ(bystander.sleeps(), sleeps);
  release(0);
}

TEST_F(Waiting, OneWhoGivesUpLeavesTheOthersToBeWoken) {
  Sleepers sleepers;
  const auto sleep = [&] {
    Lock lock(table.mutex());
    lock.wait(sleepers);
  };
  const SleepingThread before(sleep);
  {
    Lock lock(table.mutex());
    lock.wait_for(sleepers, 1ms);
  }
  const SleepingThread after(sleep);
  const Lock lock(table.mutex());
  EXPECT_TRUE(sleepers.any());
  sleepers.wake_all();
  EXPECT_FALSE(sleepers.any());
}

TEST_F(Waiting, AnErrandRunsOnceAndAfterTheRelease) {
  int runs = 0;
  const std::function<void()> errand = [&] {
    const BareLock free_again(table.mutex());
    ++runs;
  };
  {
    Lock lock(table.mutex());
    table.mutex().run_on_release(errand);
    EXPECT_EQ(runs, 0);
    {
      const Unlocked unlocked(lock);
      EXPECT_EQ(runs, 1);
    }
    table.mutex().run_on_release(errand);
  }
  claim(0);
  EXPECT_EQ(runs, 2);
}

TEST_F(Waiting, StallsAreCountedByFrame) {
  const Lock lock(table.mutex());
  const Time start{1h};
  Stalls stalls;
  stalls.begin(region->frame(0), start);
  stalls.begin(region->frame(1), start + 1ms);
  stalls.begin(region->frame(0), start + 2ms);
  stalls.end(region->frame(0), start + 4ms, start + 1ms);
  EXPECT_EQ(stalls.threads(), 1U);
  EXPECT_EQ(stalls.total, 6ms);
  EXPECT_EQ(stalls.on_disk, 1ms);
  stalls.end(region->frame(1), start + 5ms, {});
  EXPECT_EQ(stalls.any(start + 1s), 5ms);
}

}  // namespace
}  // namespace memx::test
