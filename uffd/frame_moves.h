// Changes to a frame's page tables that keep its bytes in memory.
#pragma once

#include "uffd/frame.h"
#include "uffd/lock.h"

namespace memx {

struct Machinery;

// These run under the caller's claim and without the mutex.

/// Maps all of `slot` at the frame, which has no pages, and gives the slot back. `huge` describes
/// the slot's memory. Returns whether the frame is one huge page.
bool map_slot(Machinery& machinery, const Frame& frame, std::byte* slot, bool huge, bool protect);

/// Moves pages to the same offsets of an empty slot. Returns those that went.
PageMask move_out(Machinery& machinery, const Frame& frame, PageMask pages, std::byte* slot);

/// Frees pages, of the frame's `mapped` ones.
void discard_pages(const Frame& frame, PageMask pages, PageMask mapped);

// These claim the frame, which must be free. `faulted_at` is given for a thread to be woken.

/// Unmaps a mapped frame but keeps its memory. False if that cannot be done without copying.
bool park(Machinery& machinery, Lock& lock, Frame& frame);
void unpark(Machinery& machinery, Lock& lock, Frame& frame, std::optional<Time> faulted_at = {});
/// Ends the idle sweep's write protection.
void unwatch(Machinery& machinery, Lock& lock, Frame& frame, std::optional<Time> faulted_at = {});

/// Waits until the frame is neither claimed nor parked.
void settle(Machinery& machinery, Lock& lock, Frame& frame);

/// Whether a frame will leave again soon, so that copies of its pages are worth their memory.
bool keeps_copies(const Frame& frame);

}  // namespace memx
