// The pager across fork(). It is brought to rest first, so the child's copy needs only new threads
// and descriptors. Those wait for its first use: most children go straight on to exec.
#include "uffd/frame_moves.h"
#include "uffd/machinery.h"
#include "uffd/pager.h"

namespace memx {
namespace {

template <class Action>
void for_all_frames(Machinery& machinery, Action action) {
  for (const auto& [start, region] : machinery.regions) {
    region->for_each_frame(region->all_pages(), [&](Frame& frame, PageMask) { action(frame); });
  }
}

void finish_work(Machinery& machinery, Lock& lock) {
  // The end of a task is not signalled.
  while (machinery.claims > 0 || !machinery.workers.idle()) {
    machinery.changed.wait_for(lock, std::chrono::microseconds(200));
  }
}

// Until a child has registered its regions, khugepaged may make a huge page of a frame that is
// partly there, with zeros for the rest. Only userfaultfd with moves asks for huge pages in them.
void allow_collapse(Machinery& machinery, bool allowed) {
  if (!machinery.backend->moves() || machinery.backend->mappings() != nullptr) return;
  for (const auto& [start, region] : machinery.regions) {
    bool has_gaps = false;
    region->for_each_frame(region->all_pages(), [&](const Frame& frame, PageMask) {
      has_gaps = has_gaps || (frame.present.any() && !frame.present.full());
    });
    if (has_gaps) sys::use_huge_pages(region->bytes(), allowed);
  }
}

void restore_protection(Machinery& machinery, Frame& frame) {
  frame.watched.for_each_run(
      frame.address, [&](MutableBytes run) { machinery.backend->write_protect(run, true); });
  // Kernels differ in whether a child gets the marks.
  discard_pages(machinery, frame, std::exchange(frame.poisoned, {}), frame.present);
}

}  // namespace

void Pager::stay_unlocked_through(const std::function<void()>& lock_all) {
  Machinery& machinery = *machinery_;
  Lock lock(machinery.mutex);
  // Each time, since another caller may have resumed them.
  for (machinery.workers.pause(); machinery.claims > 0; machinery.workers.pause()) {
    machinery.changed.wait(lock);
  }
  lock_all();
  for (const auto& [start, region] : machinery.regions) sys::unlock(region->bytes());
  machinery.slots.unlock_arenas();
  machinery.workers.resume();
}

void Pager::before_fork() {
  Machinery& machinery = *machinery_;
  Lock lock(machinery.mutex);
  machinery.keeper.pause(lock);
  machinery.workers.pause();
  finish_work(machinery, lock);
  // Once shared, a parked frame could only be copied back.
  for_all_frames(machinery, [&](Frame& frame) { settle(machinery, lock, frame); });
  finish_work(machinery, lock);

  for_all_frames(machinery, [](Frame& frame) { frame.shared = frame.present; });
  machinery.slots.before_fork();
  machinery.buffers.trim();
  machinery.spill.before_fork();
  allow_collapse(machinery, false);
  inheritance_ = machinery.backend->before_fork();
  lock.release();
}

void Pager::after_fork_in_parent() {
  Machinery& machinery = *machinery_;
  const Lock lock(machinery.mutex, std::adopt_lock);
  machinery.backend->after_fork_in_parent();
  allow_collapse(machinery, true);
  machinery.spill.after_fork_in_parent();
  machinery.workers.resume();
  machinery.keeper.resume();
}

Status Pager::after_fork_in_child() {
  Machinery& machinery = *machinery_;
  const Lock lock(machinery.mutex, std::adopt_lock);
  // It remembers waiters that do not exist here.
  std::construct_at(&machinery.changed);
  machinery.workers.forget_threads();
  machinery.keeper.forget_thread();
  if (IoEngine* io = machinery.io.release()) io->abandon();
  machinery.spill.after_fork_in_child();
  machinery.faults.clear_queue();
  machinery.counters = {};
  machinery.stalls = {};
  machinery.disk_read_bytes = 0;
  machinery.budget.restart_peak();

  MEMX_TRY(inheritance_);
  MEMX_TRY(machinery.backend->after_fork_in_child());
  allow_collapse(machinery, true);
  for_all_frames(machinery, [&](Frame& frame) { restore_protection(machinery, frame); });
  return {};
}

bool Pager::has_spaces() const {
  const Lock lock(machinery_->mutex);
  return !machinery_->regions.empty();
}

void Pager::await_fault() { machinery_->backend->await_fault(); }

Status Pager::resume() {
  MEMX_TRY(machinery_->backend->resume());
  return machinery_->start_threads();
}

void Pager::abandon() {
  machinery_->workers.stop();
  for (const auto& [start, region] : machinery_->regions) sys::block_addresses(region->bytes());
  machinery_->backend->abandon();
}

}  // namespace memx
