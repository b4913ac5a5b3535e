// The audit and the checks on a frame's moves must be able to fail.
#include "tests/support/expect.h"
#include "tests/uffd/plain_kind.h"
#include "uffd/memory/accounts.h"
#include "uffd/memory/frame_slots.h"

namespace memx::test {
namespace {

class Audit : public testing::Test, FrameTable::Listener {
 protected:
  /// Two present pages, one of them held.
  Frame& loaded_frame(Lock& lock) MEMX_LOCKED {
    table.add(region);
    Frame& frame = region->frame(0);
    table.claim(frame);
    frame.begin_load({}, false);
    Frame::Arrival arrival{};
    arrival.loaded = PageMask::between(0, 2);
    frame.end_load(arrival);
    table.release(lock, frame);
    frame.hold(PageMask::only(0));
    accounts.refile(frame);
    table.audit();
    accounts.audit(table);
    return frame;
  }

  void claim_ended(Frame& frame) MEMX_LOCKED override { accounts.refile(frame); }
  void stalls_ended() override {}

  const std::unique_ptr<FaultBackend> backend =
      must(FaultBackend::create(Settings::Faults::kSignalCopy));
  const Numa numa = Numa::probe();
  Budget budget;
  FrameSlots slots{*backend, numa, budget};
  Pool pool{slots, numa.node_count()};
  Accounts accounts{budget, pool};
  FrameTable table{*backend, Clock::steady(), *this};
  PlainKind kind;
  const std::shared_ptr<Region> region = std::make_shared<Region>(
      1, kind, must(sys::Mapping::create(kFrameSize, kFrameSize)), nullptr, true, UINT64_MAX);
};

TEST_F(Audit, FindsAMoveThatWasNotCounted) {
  Lock lock(table.mutex());
  loaded_frame(lock).release_holds(PageMask::all());
  EXPECT_DEATH(accounts.audit(table), "held_bytes_");
}

TEST_F(Audit, FindsAChargeThatNoFrameExplains) {
  Lock lock(table.mutex());
  loaded_frame(lock);
  budget.charge(Budget::Use::kResident, kPageSize);
  EXPECT_DEATH(accounts.audit(table), "charged - resident");
}

TEST_F(Audit, FindsAPresentPageWhoseCopyHasNoStamp) {
  Lock lock(table.mutex());
  const Pool::Stored blob{BlobId{1}, false, Codec::kRaw, 1};
  loaded_frame(lock).attach_blobs(PageMask::only(1), {&blob, 1});
  EXPECT_DEATH(table.audit(), "stamped");
}

TEST_F(Audit, FindsAThreadThatNobodyWouldWake) {
  Lock lock(table.mutex());
  table.stall(loaded_frame(lock), Time());
  EXPECT_DEATH(table.audit(), "waiting_for");
}

TEST_F(Audit, AFrameRefusesMovesThatWouldLoseBytesOrRaceWithAClaim) {
  Lock lock(table.mutex());
  Frame& frame = loaded_frame(lock);
  EXPECT_DEATH(frame.erase(PageMask::all()), "busy_");
  table.claim(frame);
  EXPECT_DEATH(table.claim(frame), "!busy_");
  EXPECT_DEATH(frame.hold(PageMask::only(1)), "!busy_");
  EXPECT_DEATH(frame.end_eviction({PageMask::only(1), {}, false, false}), "has_copy");
}

}  // namespace
}  // namespace memx::test
