#include "uffd/transfer/frame_moves.h"

#include "uffd/machinery.h"

namespace memx {

using SlotState = FrameSlots::State;

bool map_slot(Machinery& machinery, const Frame& frame, std::byte* slot, SlotMapping how) {
  FaultBackend& backend = *machinery.backend;
  const MutableBytes source(slot, kFrameSize);
  // A frame that is moved in stays a mapping of its own, and one that is copied does not.
  const bool copied = how.lasting && machinery.map_relief.crowded();
  const size_t moved = copied ? 0 : backend.move_in(frame.address, source);
  if (moved > 0 && how.protect) backend.write_protect(frame.bytes().first(moved), true);
  if (moved < kFrameSize) backend.copy(frame.address + moved, source.subspan(moved), how.protect);

  // The budget has room for only one of the two copies.
  if (moved < kFrameSize) sys::discard(source);
  const bool whole = how.huge && moved % kFrameSize == 0;
  machinery.slots.give(slot, whole ? SlotState::kEmpty : SlotState::kWindow, frame.node);
  return how.huge && moved == kFrameSize;
}

PageMask move_out(Machinery& machinery, const Frame& frame, PageMask pages, std::byte* slot) {
  FaultBackend& backend = *machinery.backend;
  PageMask gone;
  while (pages.any()) {
    const PageMask run = pages.first_run();
    const size_t offset = run.first() * kPageSize;
    const size_t moved =
        backend.move_out(slot + offset, frame.bytes().subspan(offset, run.bytes()));
    const size_t stop = run.first() + moved / kPageSize;
    gone |= PageMask::between(run.first(), stop);
    // One of the kernel's smaller pages refused, in the middle of one of ours.
    if (const size_t part = moved % kPageSize; part > 0) {
      const size_t start = stop * kPageSize;
      backend.copy(frame.address + start, {slot + start, part}, !frame.region.writable());
      sys::discard({slot + start, part});
    }
    pages -= PageMask::between(0, moved == run.bytes() ? stop : stop + 1);
  }
  return gone;
}

void discard_pages(Machinery& machinery, const Frame& frame, PageMask pages, PageMask mapped) {
  if (pages.none()) return;
  if (mapped.full() && !pages.full()) {
    sys::split_huge_page(frame.bytes().subspan(pages.first() * kPageSize, kPageSize));
  }
  // Gaps that are mapped afresh together become one mapping.
  if (machinery.backend->mappings() != nullptr && (mapped - pages).none()) pages = PageMask::all();
  pages.for_each_run(frame.address, [&](MutableBytes run) { machinery.backend->discard(run); });
}

bool can_move_out(const Machinery& machinery, const Frame& frame, PageMask pages) {
  return machinery.backend->moves() && (pages & frame.shared).none() &&
         (machinery.backend->mappings() == nullptr || (pages.full() && frame.huge));
}

bool park(Machinery& machinery, Lock& lock, Frame& frame) {
  if (!frame.mapped() || !can_move_out(machinery, frame, frame.present)) return false;
  std::byte* slot =
      machinery.slots.take(frame.huge ? SlotState::kEmpty : SlotState::kWindow, frame.node);
  if (slot == nullptr) return false;
  machinery.claim(frame);
  size_t moved = 0;
  {
    const Unlocked unlocked(lock);
    moved = machinery.backend->move_out(slot, frame.bytes());
    if (moved < kFrameSize) {
      machinery.backend->copy(frame.address, {slot, moved}, !frame.region.writable());
      sys::discard({slot, kFrameSize});
      machinery.slots.give(slot, SlotState::kWindow, frame.node);
    }
  }
  if (moved == kFrameSize) {
    frame.parked = slot;
  } else {
    machinery.residency.policy().touch(frame);
  }
  machinery.release(lock, frame);
  return true;
}

bool keeps_copies(const Frame& frame) {
  return frame.region.is_heap() ? frame.passing : !frame.kept();
}

void unpark(Machinery& machinery, Lock& lock, Frame& frame, std::optional<Time> faulted_at) {
  machinery.claim(frame);
  if (faulted_at) machinery.stalls.begin(frame, *faulted_at);
  const SlotMapping how{frame.huge, !frame.region.writable(), !keeps_copies(frame)};
  bool huge = false;
  {
    const Unlocked unlocked(lock);
    huge = map_slot(machinery, frame, frame.parked, how);
  }
  frame.huge = huge;
  frame.parked = nullptr;
  if (!keeps_copies(frame)) {
    PageMask in_memory;
    for (const size_t page : frame.stored - frame.in_file) {
      if (!machinery.pool.info((*frame.blobs)[page]).spilled) in_memory |= PageMask::only(page);
    }
    machinery.residency.drop_blobs(frame, in_memory);
    frame.stamped -= in_memory;
  }
  machinery.release(lock, frame);
}

void unwatch(Machinery& machinery, Lock& lock, Frame& frame, std::optional<Time> faulted_at) {
  machinery.claim(frame);
  if (faulted_at) machinery.stalls.begin(frame, *faulted_at);
  {
    const Unlocked unlocked(lock);
    frame.present.for_each_run(
        frame.address, [&](MutableBytes run) { machinery.backend->write_protect(run, false); });
  }
  frame.watched = frame.stubborn = {};
  machinery.sweep.written(frame);
  machinery.release(lock, frame);
}

void settle(Machinery& machinery, Lock& lock, Frame& frame) {
  for (machinery.wait_for_claim(lock, frame); frame.parked != nullptr;
       machinery.wait_for_claim(lock, frame)) {
    machinery.residency.touch(frame);
    unpark(machinery, lock, frame);
  }
}

}  // namespace memx
