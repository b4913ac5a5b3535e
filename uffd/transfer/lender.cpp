#include "uffd/transfer/lender.h"

#include "core/sys/remap.h"
#include "uffd/transfer/protected_read.h"
#include "uffd/transfer/workbench.h"

namespace memx {

Lender::Lender(FaultBackend& backend, FrameSlots& slots, Residency& residency, Governor& governor,
               Stamper stamper)
    : backend_(backend),
      slots_(slots),
      residency_(residency),
      governor_(governor),
      stamper_(stamper),
      frames_left_(sys::mapping_limit() / 4) {}

bool Lender::may_lend(const Frame& frame) const {
  if (!frame.region.shared || !backend_.lends() || !frame.in_file().full()) return false;
  // Where not all fits, frames are probed and evicted, and for a lent one that takes a copy.
  const bool fits = residency_.is_sure_to_fit(frame.region);
  if (!fits && !frame.region.shared->has_company()) return false;
  const bool stays = frame.held().any() ? allows_holds(frame) && fits : frame.kept();
  return stays && (frame.was_lent() || frames_left_ > 0);
}

bool Lender::admit(Frame& frame) {
  if (!may_lend(frame)) return false;
  if (!frame.was_lent()) --frames_left_;
  frame.mark_lent();
  return true;
}

// A device writes past the page tables, and the kernel may unmap a file's pages at any time.
bool Lender::allows_holds(const Frame& frame) const {
  return !frame.region.writable() && (backend_.serves_the_kernel() || !backend_.tells_writes());
}

void Lender::forget(const Region& region) {
  region.for_each_frame(region.all_pages(), [&](const Frame& frame, PageMask) MEMX_LOCKED {
    frames_left_ += frame.was_lent() ? 1 : 0;
  });
}

Lender::Hold Lender::find(const Frame& frame) const {
  const SharedModel::Chunk chunk =
      frame.region.shared->find(Commons::Form::kPlain, {frame.first_page(), kPagesPerFrame});
  return chunk ? std::move(chunk->hold) : nullptr;
}

bool Lender::is_duplicate(Lock& lock, Frame& frame) {
  const auto is_private = [&]() MEMX_LOCKED {
    return !frame.busy() && frame.mapped() && frame.loan() == nullptr &&
           (frame.held() | frame.pinned()).none() && !frame.wants_copy() && !frame.region.closed &&
           may_lend(frame);
  };
  if (!is_private()) return false;
  // The region may be closed meanwhile.
  std::shared_ptr<SharedModel> model = frame.region.shared;
  bool found = false;
  {
    const Unlocked unlocked(lock);
    found = std::exchange(model, nullptr)
                ->find(Commons::Form::kPlain, {frame.first_page(), kPagesPerFrame}) != nullptr;
  }
  return found && is_private();
}

Lender::Hold Lender::offer(const Frame& frame, const std::byte* slot, Node node) {
  PerPage<EncodedPage> pages;
  for (size_t page = 0; page < kPagesPerFrame; ++page) {
    pages[page] = {Codec::kRaw, {slot + page * kPageSize, kPageSize}};
  }
  slots_.make_room_for_page();
  const SharedModel::Chunk chunk =
      frame.region.shared->offer(Commons::Form::kPlain, frame.first_page(), pages, node);
  return chunk ? std::move(chunk->hold) : nullptr;
}

Lender::Hold Lender::offer_parked(Lock& lock, Frame& frame) {
  if (!frame.stamped().full() || !admit(frame)) return nullptr;
  const PerPage<uint64_t>& stamps = frame.open_stamps();
  const std::byte* slot = frame.parked_in();
  const Node node = frame.node();
  const Unlocked unlocked(lock);
  for (const size_t page : PageMask::all()) {
    if (stamper_.stamp({slot + page * kPageSize, kPageSize}) != stamps[page]) return nullptr;
  }
  return offer(frame, slot, node);
}

bool Lender::map(const Frame& frame, const Commons::Hold& chunk) {
  Result<sys::Mapping> mapping = chunk.file().map(chunk.offset(), kFrameSize);
  // A child without the fork hooks has no hold, and would read zeros once the chunk had gone.
  return mapping.ok() && sys::keep_from_children(mapping->bytes()).ok() &&
         backend_.lend(frame.bytes(), *std::move(mapping));
}

void Lender::map_again(Lock& lock, const Frame& frame) {
  const Unlocked unlocked(lock);
  backend_.watch_lent(frame.bytes());
}

// From the commons and not from the frame, where a write may have come before the trap was set.
void Lender::stamp(const Commons::Hold& chunk, PerPage<uint64_t>& stamps) const {
  const PageOut scratch = Workbench::of_this_thread().scratch;
  for (size_t page = 0; page < kPagesPerFrame; ++page) {
    // With a wrong stamp the page counts as changed, and is stored.
    const bool has_read = chunk.file().read(chunk.offset() + page * kPageSize, scratch).ok();
    stamps[page] = has_read ? stamper_.stamp(scratch) : 0;
  }
}

void Lender::take_back(Lock& lock, Frame& frame, bool to_offer_again) {
  if (frame.loan() == nullptr) return;
  const Commons::Hold& chunk = *frame.loan();
  const bool writable = frame.region.writable();
  const bool is_mapped = !frame.parked();
  const bool stays = is_mapped && !frame.region.closed;
  PerPage<uint64_t>* stamps =
      stays && (writable || to_offer_again) ? &frame.open_stamps() : nullptr;
  const Node node = frame.node();
  bool huge = false;
  if (is_mapped) {
    const Unlocked unlocked(lock);
    if (stamps != nullptr) stamp(chunk, *stamps);
    if (stays) {
      std::byte* slot = slots_.take(FrameSlots::State::kSpare, node);
      huge = protected_read([&] { return backend_.take_back(frame.bytes(), slot, writable); });
      if (slot != nullptr) {
        slots_.give(slot, huge ? FrameSlots::State::kEmpty : FrameSlots::State::kSpare, node);
      }
    } else {
      sys::map_afresh(frame.bytes());
    }
  }
  Hold ended = frame.end_loan(stays, huge);
  if (stamps != nullptr) frame.stamp(PageMask::all());
  governor_.note_unshared(kFrameSize);
  const Unlocked unlocked(lock);
  ended.reset();
}

}  // namespace memx
