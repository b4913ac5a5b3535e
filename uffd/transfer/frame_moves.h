// Changes to a frame's page tables that keep its bytes in memory.
#pragma once

#include "uffd/table/frame.h"
#include "uffd/table/lock.h"

namespace memx {

struct Machinery;

// These run under the caller's claim and without the mutex.

struct SlotMapping {
  /// Describes the slot's memory.
  bool huge;
  bool protect;
  /// The frame is meant to stay.
  bool lasting;
};

/// Maps all of `slot` at the frame, which has no pages, and gives the slot back. Returns whether
/// the frame is one huge page.
bool map_slot(Machinery& machinery, const Frame& frame, std::byte* slot, SlotMapping how);

/// Moves pages to the same offsets of an empty slot. Returns those that went.
PageMask move_out(Machinery& machinery, const Frame& frame, PageMask pages, std::byte* slot);

/// Frees pages, of the frame's `mapped` ones.
void discard_pages(Machinery& machinery, const Frame& frame, PageMask pages, PageMask mapped);

// These claim the frame, which must be free. `faulted_at` is given for a thread to be woken.

/// Unmaps a mapped frame but keeps its memory. False if that cannot be done without copying.
bool park(Machinery& machinery, Lock& lock, Frame& frame);
void unpark(Machinery& machinery, Lock& lock, Frame& frame, std::optional<Time> faulted_at = {});
/// Ends the idle sweep's write protection.
void unwatch(Machinery& machinery, Lock& lock, Frame& frame, std::optional<Time> faulted_at = {});

/// Waits until the frame is neither claimed nor parked.
void settle(Machinery& machinery, Lock& lock, Frame& frame);

/// Whether move_out() would take these pages, unless a device is using them.
bool can_move_out(const Machinery& machinery, const Frame& frame, PageMask pages);

/// Whether a frame will leave again soon, so that copies of its pages are worth their memory.
bool keeps_copies(const Frame& frame);

}  // namespace memx
