// Changes to a frame's page tables that neither encode nor decode.
#pragma once

#include "uffd/transfer/lender.h"

namespace memx {

class FrameMoves {
 public:
  struct SlotMapping {
    /// These two describe the slot's memory.
    Node node;
    bool huge;
    /// Write-protect a frame that is otherwise writable.
    bool watch;
    /// The frame is meant to stay.
    bool lasting;
  };

  FrameMoves(FrameTable& table, FaultBackend& backend, FrameSlots& slots, const Pool& pool,
             Accounts& accounts, Residency& residency, Lender& lender)
      : table_(table),
        backend_(backend),
        slots_(slots),
        pool_(pool),
        accounts_(accounts),
        residency_(residency),
        lender_(lender) {}

  // These are for the frame's claimant.

  /// Maps all of `slot` at the frame, which has no pages, and gives the slot back. Returns whether
  /// the frame is one huge page.
  bool map_slot(const Frame& frame, std::byte* slot, SlotMapping how) MEMX_UNLOCKED;
  /// Moves pages to the same offsets of an empty slot. Returns those that went.
  PageMask move_out(const Frame& frame, PageMask pages, std::byte* slot) MEMX_UNLOCKED;
  /// Frees pages, of the frame's `mapped` ones.
  void discard(const Frame& frame, PageMask pages, PageMask mapped);
  void write_protect(const Frame& frame, PageMask pages, bool on);
  /// Frees the memory of pages, mapped or parked, and their poison. They stay in the record.
  void free_pages(Lock& lock, Frame& frame, PageMask pages) MEMX_LOCKED;

  /// Whether move_out() would take these pages, unless a device is using them.
  bool can_move_out(const Frame& frame, PageMask pages) const MEMX_LOCKED;

  // These claim the frame, which must be free.

  /// Unmaps a mapped frame but keeps its memory. False if that cannot be done without copying.
  bool park(Lock& lock, Frame& frame) MEMX_LOCKED;
  /// `faulted_at` is given for a thread to be woken.
  void unpark(Lock& lock, Frame& frame, std::optional<Time> faulted_at = {}) MEMX_LOCKED;
  /// These two are those of Lender, for a frame that is lent and mapped.
  void take_back(Lock& lock, Frame& frame, std::optional<Time> faulted_at = {}) MEMX_LOCKED;
  void map_again(Lock& lock, Frame& frame, Time faulted_at) MEMX_LOCKED;

  /// Whether the frame has to be taken back before its pages are held.
  bool loan_bars_holds(const Frame& frame) const MEMX_LOCKED {
    return frame.loan() != nullptr && !lender_.allows_holds(frame);
  }

  /// Waits until the frame is neither claimed nor parked.
  void settle(Lock& lock, Frame& frame) MEMX_LOCKED;

 private:
  /// Returns whether that has ended its parking.
  bool unpark_as_loan(Lock& lock, Frame& frame) MEMX_LOCKED;

  FrameTable& table_;
  FaultBackend& backend_;
  FrameSlots& slots_;
  const Pool& pool_;
  Accounts& accounts_;
  Residency& residency_;
  Lender& lender_;
};

}  // namespace memx
