// The pager across fork(). It is brought to rest first, so the child's copy needs only new threads
// and descriptors. Those wait for its first use: most children go straight on to exec.
#include "uffd/wiring.h"

namespace memx {
namespace {

void finish_work(Lock& lock, const FrameTable& table, WorkerPool& workers) MEMX_LOCKED {
  // The end of a task is not signalled.
  Sleepers alone;
  while (table.claims() > 0 || !workers.idle())
    lock.wait_for(alone, std::chrono::microseconds(200));
}

// Until a child has registered its regions, khugepaged may make a huge page of a frame that is
// partly there, with zeros for the rest. Only userfaultfd with moves asks for huge pages in them.
void allow_collapse(const FrameTable& table, FaultBackend& backend, bool allowed) MEMX_LOCKED {
  if (!backend.moves_single_pages()) return;
  for (const auto& [start, region] : table.regions()) {
    bool has_gaps = false;
    region->for_each_frame(region->all_pages(), [&](const Frame& frame, PageMask) MEMX_LOCKED {
      has_gaps = has_gaps || (frame.present().any() && !frame.present().full());
    });
    if (has_gaps) sys::use_huge_pages(region->bytes(), allowed);
  }
}

void restore_protection(FrameMoves& moves, Frame& frame) MEMX_LOCKED {
  moves.write_protect(frame, frame.watched(), true);
  // Kernels differ in whether a child gets the marks.
  moves.discard(frame, frame.forget_poison(), frame.present());
}

}  // namespace

void Pager::before_fork() {
  Wiring& parts = *parts_;
  Lock lock(parts.table.mutex());
  parts.prefetcher.pause(lock);
  parts.keeper.pause(lock);
  parts.workers.pause();
  parts.deliveries.drop_all(lock, nullptr);
  finish_work(lock, parts.table, parts.workers);
  // Once shared, a parked frame could only be copied back.
  parts.table.for_each_frame([&](Frame& frame) MEMX_LOCKED { parts.moves.settle(lock, frame); });
  finish_work(lock, parts.table, parts.workers);

  parts.table.for_each_frame([](Frame& frame) MEMX_LOCKED { frame.share_with_child(); });
  parts.slots.before_fork();
  parts.buffers.trim();
  parts.spill.before_fork();
  allow_collapse(parts.table, *parts.backend, false);
  inheritance_ = parts.backend->before_fork();
  lock.keep_across_fork();
}

void Pager::after_fork_in_parent() {
  Wiring& parts = *parts_;
  const Lock lock(parts.table.mutex(), std::adopt_lock);
  parts.backend->after_fork_in_parent();
  allow_collapse(parts.table, *parts.backend, true);
  parts.spill.after_fork_in_parent();
  parts.workers.resume();
  parts.keeper.resume();
  parts.prefetcher.resume();
}

Status Pager::after_fork_in_child() {
  Wiring& parts = *parts_;
  const Lock lock(parts.table.mutex(), std::adopt_lock);
  parts.table.forget_waiters();
  parts.workers.forget_threads();
  parts.keeper.forget_thread();
  parts.prefetcher.forget_thread();
  parts.disk.after_fork_in_child();
  parts.spill.after_fork_in_child();
  parts.queue.clear();
  parts.counters = {};
  parts.budget.restart_peak();

  MEMX_TRY(inheritance_);
  MEMX_TRY(parts.backend->after_fork_in_child());
  allow_collapse(parts.table, *parts.backend, true);
  parts.table.for_each_frame([&](Frame& frame)
                                 MEMX_LOCKED { restore_protection(parts.moves, frame); });
  return {};
}

bool Pager::has_spaces() const {
  const Lock lock(parts_->table.mutex());
  return !parts_->table.regions().empty();
}

void Pager::await_fault() { parts_->backend->await_fault(); }

Status Pager::resume() {
  MEMX_TRY(parts_->backend->resume());
  return parts_->start_threads();
}

void Pager::abandon() {
  parts_->workers.stop();
  const Lock lock(parts_->table.mutex());
  for (const auto& [start, region] : parts_->table.regions()) sys::block_addresses(region->bytes());
  parts_->backend->abandon();
}

}  // namespace memx
