// Frames that stay resident, mapped from the model's commons in place of private pages.
#pragma once

#include "uffd/memory/frame_slots.h"
#include "uffd/memory/governor.h"
#include "uffd/memory/residency.h"
#include "uffd/memory/shared_model.h"
#include "uffd/transfer/stamper.h"

namespace memx {

/// Such a frame is *lent*. Whatever would change its page tables first takes it back, which makes
/// it an ordinary frame with the same bytes. All calls are for the frame's claimant.
class Lender {
 public:
  using Hold = std::unique_ptr<const Commons::Hold>;

  Lender(FaultBackend& backend, FrameSlots& slots, Residency& residency, Governor& governor,
         Stamper stamper);

  /// Whether a frame that is about to be mapped as a whole should be lent, if it is unchanged.
  /// Counts the mapping that this may cost.
  bool admit(Frame& frame) MEMX_LOCKED;
  /// Whether the application may hold pages of it while it is lent.
  bool allows_holds(const Frame& frame) const;
  /// For a region that has been unmapped.
  void forget(const Region& region) MEMX_LOCKED;

  /// For a frame without a claim, whose region the caller keeps: it is private, and would be lent
  /// if it were loaded again.
  bool is_duplicate(Lock& lock, Frame& frame) MEMX_LOCKED;

  // These give null if they fail.
  Hold find(const Frame& frame) const MEMX_UNLOCKED;
  /// `slot` has the frame as the file does.
  Hold offer(const Frame& frame, const std::byte* slot, Node node) MEMX_UNLOCKED;
  /// The same for a parked frame, which may have been written.
  Hold offer_parked(Lock& lock, Frame& frame) MEMX_LOCKED;
  /// Maps the chunk at a frame that has no pages. False if that fails.
  bool map(const Frame& frame, const Commons::Hold& chunk) MEMX_UNLOCKED;
  /// The kernel has unmapped a lent frame, as it does in a forked child.
  void map_again(Lock& lock, const Frame& frame) MEMX_LOCKED;

  /// Does nothing unless the frame is lent. One that is parked or closed is then missing. If its
  /// pages are `to_offer_again`, even read-only ones get stamps, since a stray write may slip in.
  void take_back(Lock& lock, Frame& frame, bool to_offer_again = false) MEMX_LOCKED;

 private:
  bool may_lend(const Frame& frame) const MEMX_LOCKED;
  void stamp(const Commons::Hold& chunk, PerPage<uint64_t>& stamps) const;

  FaultBackend& backend_;
  FrameSlots& slots_;
  Residency& residency_;
  Governor& governor_;
  const Stamper stamper_;
  /// A frame that has been taken back is a mapping of its own until its region ends.
  uint64_t frames_left_ MEMX_GUARDED;
};

}  // namespace memx
