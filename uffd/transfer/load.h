// Bringing pages of one frame into memory.
#pragma once

#include <functional>

#include "uffd/reclaim/reclaimer.h"

namespace memx {

struct LoadOrder {
  /// The thread that waits, if a fault is the cause.
  struct Waiter {
    size_t page;
    pid_t thread;
    Time since;
  };

  /// Usable, and neither present nor poisoned.
  PageMask pages;
  Node node{};
  Urgency urgency = Urgency::kDemand;
  std::optional<Waiter> waiter = {};
  /// Part of a sequential scan of a heap.
  bool in_stream = false;
  /// Nobody is known to need it yet.
  bool ahead = false;
  /// For all pages of a frame: leave it parked, unless a thread asks for it meanwhile.
  bool park = false;
  /// A model's frame is to be kept even if another must go.
  bool force_keep = false;
  /// If no read is needed, the calling thread does the work.
  bool run_here = false;
  /// Called with the mutex held, just before the claim ends.
  std::function<void(const Status&)> done = {};
};

/// Starts the load if there is room, which gives kEnough; the mutex may then have been released.
/// The frame must be free, and the caller must have a reference to its region. Damaged pages stay
/// missing, and a waiter whose page is one of them gets SIGBUS, unless that is its first failure.
Room start_load(Machinery& machinery, Lock& lock, Frame& frame, const LoadOrder& order);

}  // namespace memx
