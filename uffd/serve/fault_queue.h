// The faults that have found no room.
#pragma once

#include <map>

#include "uffd/serve/miss.h"
#include "uffd/transfer/worker_pool.h"

namespace memx {

class FaultQueue {
 public:
  /// `server` is run on a handler's thread, and must call drain().
  FaultQueue(WorkerPool& workers, WorkerPool::Task server)
      : workers_(workers), server_(std::move(server)) {}

  bool any() const MEMX_LOCKED { return !by_ticket_.empty(); }
  /// Whether a new fault that needs memory must wait its turn.
  bool comes_first() const MEMX_LOCKED { return any() || serving_; }

  void add(uint64_t ticket, Miss miss) MEMX_LOCKED {
    by_ticket_.emplace(ticket, std::move(miss));
    memory_may_be_free();
  }

  /// While it is paused no fault is taken up again, so that a fork finds the pager at rest.
  void set_paused(bool paused) MEMX_LOCKED {
    paused_ = paused;
    memory_may_be_free();
  }
  /// Has the queue looked at again.
  void memory_may_be_free() MEMX_LOCKED {
    if (paused_) return;
    if (!any() || std::exchange(serving_, true)) return;
    workers_.post(by_ticket_.begin()->second.node, WorkerPool::Priority::kUrgent, server_);
  }

  /// Gives `serve` the faults in order, until it refuses one. It may release the mutex.
  template <class Serve>
  void drain(Serve serve) MEMX_LOCKED {
    while (any()) {
      auto head = by_ticket_.extract(by_ticket_.begin());
      if (serve(head.mapped())) continue;
      by_ticket_.insert(std::move(head));
      break;
    }
    serving_ = false;
  }

  /// For a forked child, which has none of the threads that wait.
  void clear() MEMX_LOCKED { by_ticket_.clear(); }

 private:
  WorkerPool& workers_;
  const WorkerPool::Task server_;
  std::multimap<uint64_t, Miss> by_ticket_ MEMX_GUARDED;
  bool serving_ MEMX_GUARDED = false;
  bool paused_ MEMX_GUARDED = false;
};

}  // namespace memx
