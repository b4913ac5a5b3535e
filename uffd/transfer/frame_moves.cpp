#include "uffd/transfer/frame_moves.h"

namespace memx {

using SlotState = FrameSlots::State;

bool FrameMoves::map_slot(const Frame& frame, std::byte* slot, SlotMapping how) {
  const MutableBytes source(slot, kFrameSize);
  const bool protect = how.watch || !frame.region.writable();
  // A frame that is moved in stays a mapping of its own, and one that is copied does not.
  const bool merges = how.lasting && backend_.crowded();
  // A huge page that a page table has split would leave one in each slot and frame that it visits.
  const bool would_split =
      how.huge && frame.had_small_pages() && !backend_.free_page_table(frame.bytes());
  const bool copied = merges || would_split;
  const size_t moved = copied ? 0 : backend_.move_in(frame.address, source);
  if (moved > 0 && protect) backend_.write_protect(frame.bytes().first(moved), true);
  if (moved < kFrameSize) backend_.copy(frame.address + moved, source.subspan(moved), protect);

  // The budget has room for only one of the two copies.
  if (moved < kFrameSize) sys::discard(source);
  const bool whole = how.huge && moved % kFrameSize == 0;
  slots_.give(slot, whole ? SlotState::kEmpty : SlotState::kWindow, how.node);
  return how.huge && moved == kFrameSize;
}

PageMask FrameMoves::move_out(const Frame& frame, PageMask pages, std::byte* slot) {
  PageMask gone;
  while (pages.any()) {
    const PageMask run = pages.first_run();
    const size_t offset = run.first() * kPageSize;
    const size_t moved =
        backend_.move_out(slot + offset, frame.bytes().subspan(offset, run.bytes()));
    const size_t stop = run.first() + moved / kPageSize;
    gone |= PageMask::between(run.first(), stop);
    // One of the kernel's smaller pages refused, in the middle of one of ours.
    if (const size_t part = moved % kPageSize; part > 0) {
      const size_t start = stop * kPageSize;
      backend_.copy(frame.address + start, {slot + start, part}, !frame.region.writable());
      sys::discard({slot + start, part});
    }
    pages -= PageMask::between(0, moved == run.bytes() ? stop : stop + 1);
  }
  return gone;
}

void FrameMoves::discard(const Frame& frame, PageMask pages, PageMask mapped) {
  if (pages.none()) return;
  if (mapped.full() && !pages.full()) {
    sys::split_huge_page(frame.bytes().subspan(pages.first() * kPageSize, kPageSize));
  }
  // Gaps that are mapped afresh together become one mapping.
  if (backend_.runs_are_mappings() && (mapped - pages).none()) pages = PageMask::all();
  pages.for_each_run(frame.address, [&](MutableBytes run) { backend_.discard(run); });
}

void FrameMoves::write_protect(const Frame& frame, PageMask pages, bool on) {
  pages.for_each_run(frame.address, [&](MutableBytes run) { backend_.write_protect(run, on); });
}

void FrameMoves::free_pages(Lock& lock, Frame& frame, PageMask pages) {
  lender_.take_back(lock, frame);
  const PageMask present = frame.present();
  if ((pages & (present | frame.poisoned())).none()) return;
  std::byte* slot = frame.parked_in();
  const SlotState state = frame.huge() ? SlotState::kEmpty : SlotState::kWindow;
  const Node node = frame.node();
  const Unlocked unlocked(lock);
  if (slot == nullptr) return discard(frame, pages, present);
  sys::discard({slot, kFrameSize});
  slots_.give(slot, state, node);
}

bool FrameMoves::can_move_out(const Frame& frame, PageMask pages) const {
  return backend_.moves() && (pages & frame.shared()).none() &&
         (backend_.moves_single_pages() || (pages.full() && frame.huge()));
}

bool FrameMoves::park(Lock& lock, Frame& frame) {
  const bool is_lent = frame.loan() != nullptr && backend_.moves();
  if (!frame.mapped() || !(is_lent || can_move_out(frame, frame.present()))) return false;
  const Node node = frame.node();
  const bool huge = is_lent || frame.huge();
  std::byte* slot = slots_.take(huge ? SlotState::kEmpty : SlotState::kWindow, node);
  if (slot == nullptr) return false;
  table_.claim(frame);
  lender_.take_back(lock, frame, true);
  const bool movable = can_move_out(frame, frame.present());
  size_t moved = 0;
  {
    const Unlocked unlocked(lock);
    if (movable) moved = backend_.move_out(slot, frame.bytes());
    if (moved < kFrameSize) {
      backend_.copy(frame.address, {slot, moved}, !frame.region.writable());
      sys::discard({slot, kFrameSize});
      slots_.give(slot, SlotState::kWindow, node);
    }
  }
  if (moved == kFrameSize) {
    frame.park(slot);
  } else {
    residency_.policy().touch(frame);
  }
  table_.release(lock, frame);
  return true;
}

bool FrameMoves::unpark_as_loan(Lock& lock, Frame& frame) {
  Lender::Hold offered = frame.loan() == nullptr ? lender_.offer_parked(lock, frame) : nullptr;
  const Commons::Hold* chunk = offered ? offered.get() : frame.loan();
  if (chunk == nullptr) return false;
  std::byte* slot = frame.parked_in();
  const bool was_huge = frame.huge();
  const Node node = frame.node();
  bool mapped = false;
  {
    const Unlocked unlocked(lock);
    mapped = lender_.map(frame, *chunk);
    if (mapped && slot != nullptr) {
      if (!was_huge) sys::discard({slot, kFrameSize});
      slots_.give(slot, was_huge ? SlotState::kSpare : SlotState::kWindow, node);
    }
  }
  if (!mapped) {
    // Without a slot it is missing now, and is loaded again.
    lender_.take_back(lock, frame);
    return slot == nullptr;
  }
  frame.unpark(false);
  if (offered) frame.begin_loan(std::move(offered), false);
  return true;
}

void FrameMoves::take_back(Lock& lock, Frame& frame, std::optional<Time> faulted_at) {
  table_.claim(frame, faulted_at);
  frame.mark_wants_copy();
  lender_.take_back(lock, frame);
  table_.release(lock, frame);
}

void FrameMoves::map_again(Lock& lock, Frame& frame, Time faulted_at) {
  table_.claim(frame, faulted_at);
  lender_.map_again(lock, frame);
  table_.release(lock, frame);
}

void FrameMoves::unpark(Lock& lock, Frame& frame, std::optional<Time> faulted_at) {
  const RegionKind& kind = frame.region.kind();
  table_.claim(frame, faulted_at);
  if (unpark_as_loan(lock, frame)) return table_.release(lock, frame);
  std::byte* slot = frame.parked_in();
  const SlotMapping how{frame.node(), frame.huge(), false, kind.stays(frame)};
  bool huge = false;
  {
    const Unlocked unlocked(lock);
    huge = map_slot(frame, slot, how);
  }
  frame.unpark(huge);
  if (kind.stays(frame)) {
    PageMask in_memory;
    const PageMask owned = frame.stored() - frame.in_file();
    const std::vector<Pool::Info> infos = pool_.describe(frame.blobs(owned));
    auto info = infos.begin();
    for (const size_t page : owned) {
      if (!(info++)->spilled) in_memory |= PageMask::only(page);
    }
    accounts_.drop_blobs(frame, in_memory);
    frame.unstamp(in_memory);
  }
  table_.release(lock, frame);
}

void FrameMoves::settle(Lock& lock, Frame& frame) {
  for (FrameTable::wait_for_claim(lock, frame); frame.parked();
       FrameTable::wait_for_claim(lock, frame)) {
    residency_.touch(frame);
    unpark(lock, frame);
  }
}

}  // namespace memx
