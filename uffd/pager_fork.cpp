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

/// Calls `action(bytes)` for each lent frame, and returns the first failure.
template <class Action>
Status for_each_loan(const FrameTable& table, Action action) MEMX_LOCKED {
  Status status;
  table.for_each_frame([&](const Frame& frame) MEMX_LOCKED {
    if (status.ok() && frame.loan() != nullptr) status = action(frame.bytes());
  });
  return status;
}

void restore_protection(FaultBackend& backend, FrameMoves& moves, Frame& frame) MEMX_LOCKED {
  const bool all = !frame.region.writable() && backend.tells_writes() && frame.loan() == nullptr;
  moves.write_protect(frame, all ? frame.present() : frame.watched(), true);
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
  parts.queue.set_paused(true);
  parts.deliveries.drop_all(lock, nullptr);
  finish_work(lock, parts.table, parts.workers);
  // Once shared, a parked frame could only be copied back.
  parts.table.for_each_frame([&](Frame& frame) MEMX_LOCKED { parts.moves.settle(lock, frame); });
  finish_work(lock, parts.table, parts.workers);

  // The child is to hold only what its pool has, and gets no part in this seat's room.
  parts.sharer.trim();
  for (const auto& [start, region] : parts.table.regions()) {
    if (!region->shared || region->shared->commons().before_fork()) continue;
    // The child would have no hold on these.
    region->for_each_frame(region->all_pages(), [&](Frame& frame, PageMask) MEMX_LOCKED {
      parts.recycler.drop_copies(frame);
      if (frame.loan() != nullptr) parts.recycler.evict(lock, frame, {.pages = frame.evictable()});
      if (frame.loan() != nullptr) parts.moves.take_back(lock, frame);
    });
  }
  parts.sharer.return_chunks();
  parts.table.for_each_frame([](Frame& frame) MEMX_LOCKED { frame.share_with_child(); });
  parts.slots.before_fork();
  parts.buffers.trim();
  parts.spill.before_fork();
  allow_collapse(parts.table, *parts.backend, false);
  inheritance_ = parts.backend->before_fork();
  // With userfaultfd, that has given whole regions.
  if (inheritance_.ok() && uses_signals()) {
    inheritance_ = for_each_loan(parts.table, sys::give_to_children);
  }
  lock.keep_across_fork();
}

void Pager::after_fork_in_parent() {
  Wiring& parts = *parts_;
  const Lock lock(parts.table.mutex(), std::adopt_lock);
  parts.backend->after_fork_in_parent();
  if (uses_signals()) (void)for_each_loan(parts.table, sys::keep_from_children);
  parts.sharer.for_each_commons(&Commons::after_fork_in_parent);
  allow_collapse(parts.table, *parts.backend, true);
  parts.spill.after_fork_in_parent();
  parts.workers.resume();
  parts.queue.set_paused(false);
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
  parts.sharer.for_each_commons(&Commons::after_fork_in_child);
  parts.queue.clear();
  parts.queue.set_paused(false);
  parts.counters = {};
  parts.budget.restart_peak();

  MEMX_TRY(inheritance_);
  MEMX_TRY(parts.backend->after_fork_in_child());
  MEMX_TRY(for_each_loan(parts.table,
                         [&](MutableBytes frame) { return parts.backend->inherit_lent(frame); }));
  allow_collapse(parts.table, *parts.backend, true);
  parts.table.for_each_frame(
      [&](Frame& frame) MEMX_LOCKED { restore_protection(*parts.backend, parts.moves, frame); });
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
