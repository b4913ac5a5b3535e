// Bringing pages of one frame into memory.
#pragma once

#include <functional>

#include "uffd/memory/need.h"
#include "uffd/transfer/frame_moves.h"
#include "uffd/transfer/page_read.h"
#include "uffd/transfer/sharer.h"
#include "uffd/transfer/stamper.h"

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
  std::optional<Waiter> waiter = {};
  /// Part of a sequential scan of a heap.
  bool in_stream = false;
  /// Nobody is known to need it yet.
  bool ahead = false;
  /// For all pages of a frame: leave it parked, unless a thread asks for it meanwhile.
  bool park = false;
  /// If no read is needed, the calling thread does the work.
  bool run_here = false;
  /// Called with the mutex held, just before the claim ends.
  std::function<void(const Status&)> done = {};
};

/// Reads, decodes and maps. Damaged pages stay missing, and a waiter whose page is one of them gets
/// SIGBUS, unless that is its first failure.
class Loader {
 public:
  /// Good for as long as the mutex stays held.
  struct Plan {
    PageSources sources;
    Need need;
  };

  Loader(FrameTable& table, FaultBackend& backend, Budget& budget, FrameSlots& slots, Pool& pool,
         Accounts& accounts, PageRead::Means means, FrameMoves& moves, Lender& lender,
         Sharer& sharer, Stamper stamper, const Numa& numa, const Clock& clock)
      : table_(table),
        backend_(backend),
        budget_(budget),
        slots_(slots),
        pool_(pool),
        accounts_(accounts),
        means_(means),
        moves_(moves),
        lender_(lender),
        sharer_(sharer),
        stamper_(stamper),
        numa_(numa),
        clock_(clock),
        decode_meter_(clock) {}

  /// What plan() will ask for, less any buffer. Unlike plan(), it does not look at each page.
  Need least_need(const Frame& frame, const LoadOrder& order) const;
  Plan plan(const Frame& frame, const LoadOrder& order) const MEMX_LOCKED;
  /// Takes the memory that the plan needs, for which the caller has made room. The frame must be
  /// free, and the caller must have a reference to its region.
  void start(Lock& lock, Frame& frame, const LoadOrder& order, Plan plan) MEMX_LOCKED;

  /// The speed of one core at decoding frames of models.
  const RateMeter& decode_meter() const { return decode_meter_; }

 private:
  class Load;

  FrameTable& table_;
  FaultBackend& backend_;
  Budget& budget_;
  FrameSlots& slots_;
  Pool& pool_;
  Accounts& accounts_;
  const PageRead::Means means_;
  FrameMoves& moves_;
  Lender& lender_;
  Sharer& sharer_;
  const Stamper stamper_;
  const Numa& numa_;
  const Clock& clock_;
  RateMeter decode_meter_;
};

}  // namespace memx
