#include "uffd/transfer/eviction.h"

#include "core/pool/batch.h"
#include "uffd/transfer/protected_read.h"
#include "uffd/transfer/workbench.h"

namespace memx {

using SlotState = FrameSlots::State;

/// One eviction, in the order of these functions.
class Evictor::Steps {
 public:
  Steps(Evictor& evictor, Frame& frame, const Eviction& order) MEMX_LOCKED
      : evictor_(evictor),
        frame_(frame),
        order_(order),
        writable_(frame.region.writable()),
        watch_(frame.region.kind().swept()),
        node_(frame.node()),
        was_huge_(frame.huge()),
        present_(frame.present()),
        with_copy_(order.encode_again ? PageMask() : order.pages& frame.has_copy()),
        to_cache_(order.cache_unchanged ? frame.in_file() - frame.stored() : PageMask()),
        whole_huge_page_(frame.huge() && order.pages.full()),
        movable_(evictor.moves_.can_move_out(frame, order.pages)),
        slot_(frame.parked_in()),
        frozen_(order.pages) {
    MEMX_CHECK((order.pages - frame.evictable()).none());
    MEMX_CHECK(!frame.parked() || order.pages.full());
    MEMX_CHECK(!writable_ || (with_copy_ - frame.stamped()).none());
    if (writable_ ? with_copy_.any() : frame.stamped().full()) stamps_ = &frame.open_stamps();
    if (writable_ || to_cache_.any()) hints_ = frame.region.hints(frame.index);
  }

  // Moving is better than protecting where it works: it refuses pages that a device may write.
  void freeze() MEMX_UNLOCKED {
    if (slot_ != nullptr || !writable_) return;
    if (movable_) slot_ = take_slot();
    if (slot_ != nullptr) {
      frozen_ = evictor_.moves_.move_out(frame_, order_.pages, slot_);
    } else {
      evictor_.moves_.write_protect(frame_, frozen_, true);
    }
  }

  void store() MEMX_UNLOCKED {
    for (const size_t page : writable_ ? frozen_ : PageMask()) {
      if (!with_copy_.has(page) || stamp(page) != (*stamps_)[page]) {
        changed_ |= PageMask::only(page);
      }
    }
    owned_ = encode(changed_, Pool::Kind::kOwned);
    cached_ = encode((frozen_ & to_cache_) - changed_, Pool::Kind::kCache);
    if (cached_.pages.full() && frame_.region.shared && (writable_ || has_its_stamps())) {
      evictor_.sharer_.exchange(frame_, Commons::Form::kDense, cached_.pages, cached_.blobs, node_);
    }
    staying_ = changed_ - owned_.pages;
  }

  void unmap() MEMX_UNLOCKED {
    FaultBackend& backend = evictor_.backend_;
    FrameMoves& moves = evictor_.moves_;
    if (slot_ == nullptr) {
      if (!watch_) moves.write_protect(frame_, staying_, false);
      if (!writable_ && whole_huge_page_ && movable_) slot_ = take_slot();
      if (slot_ != nullptr && backend.move_out(slot_, frame_.bytes()) == kFrameSize) return;
      whole_huge_page_ = false;
      moves.discard(frame_, frozen_ - staying_, present_);
    } else if (staying_.full()) {
      stays_huge_ =
          moves.map_slot(frame_, std::exchange(slot_, nullptr), {node_, was_huge_, watch_, true});
    } else {
      staying_.for_each_run(slot_, [&](Bytes run) {
        backend.copy(frame_.address + (run.data() - slot_), run, watch_);
      });
      whole_huge_page_ = whole_huge_page_ && frozen_.full();
    }
    if (slot_ != nullptr && !whole_huge_page_) {
      sys::discard({slot_, kFrameSize});
      evictor_.slots_.give(std::exchange(slot_, nullptr), SlotState::kWindow, node_);
    }
  }

  size_t commit() MEMX_LOCKED {
    Accounts& accounts = evictor_.accounts_;
    const PageMask gone = frozen_ - staying_;
    accounts.drop_blobs(frame_, changed_);
    frame_.part_from_file(changed_);
    accounts.attach_blobs(frame_, owned_.pages, owned_.blobs);
    accounts.attach_blobs(frame_, cached_.pages, cached_.blobs);
    frame_.region.counters.add_compressions(counts_);

    evictor_.governor_.note_unshared((gone & frame_.shared()).bytes());
    frame_.end_eviction({gone, staying_, watch_, stays_huge_});
    if (gone.any()) evictor_.bars_.note_progress();
    if (frozen_ != order_.pages || pool_refused_) {
      frame_.bar_eviction(evictor_.bars_.note_refusal(began_, evictor_.clock_.now()));
      // Or each search for a victim would begin by stepping over it.
      accounts.freshen(frame_);
    }
    evictor_.counters_.evicted_bytes += gone.bytes();
    // In this order, so that the page is never charged twice.
    accounts.refile(frame_);
    if (slot_ != nullptr) evictor_.slots_.give(slot_, SlotState::kSpare, node_);
    return (owned_.pages | cached_.pages).count();
  }

 private:
  struct Encoded {
    PageMask pages;
    std::vector<Pool::Stored> blobs;
  };

  Bytes plain(size_t page) const {
    return {&(slot_ != nullptr ? slot_ : frame_.address)[page * kPageSize], kPageSize};
  }

  uint64_t stamp(size_t page) const {
    return protected_read([&] { return evictor_.stamper_.stamp(plain(page)); });
  }

  bool has_its_stamps() const {
    for (const size_t page : stamps_ != nullptr ? PageMask::all() : PageMask()) {
      if (stamp(page) != (*stamps_)[page]) return false;
    }
    return stamps_ != nullptr;
  }

  Encoded encode(PageMask pages, Pool::Kind kind) {
    if (pages.none() || pool_refused_) return {};
    Encoder& encoder = Workbench::of_this_thread().encoder;
    Pool::Batch batch(evictor_.pool_, kind, node_, pages.count());
    PageMask added;
    for (const size_t page : pages) {
      hints_[page].effort = order_.effort;
      const EncodedPage encoded =
          protected_read([&] { return encoder.encode(plain(page), hints_[page]); });
      if (encoded.codec == Codec::kRaw && order_.only_if_smaller) continue;
      pool_refused_ = !batch.add(encoded);
      if (pool_refused_) break;
      added |= PageMask::only(page);
    }
    std::vector<Pool::Stored> blobs = batch.finish();
    auto blob = blobs.begin();
    for (const size_t page : added) {
      counts_.count_compression(blob->codec, blob->size, hints_[page].role, blob->duplicate);
      ++blob;
    }
    return {added, std::move(blobs)};
  }

  std::byte* take_slot() {
    return evictor_.slots_.take(whole_huge_page_ ? SlotState::kEmpty : SlotState::kWindow, node_);
  }

  Evictor& evictor_;
  Frame& frame_;
  const Eviction order_;
  const Time began_ = evictor_.clock_.now();
  const bool writable_;
  /// What stays is left write-protected.
  const bool watch_;
  const Node node_;
  const bool was_huge_;
  const PageMask present_;
  const PageMask with_copy_;
  const PageMask to_cache_;
  const PerPage<uint64_t>* stamps_ = nullptr;
  PerPage<Hint> hints_;
  bool whole_huge_page_;
  const bool movable_;
  /// Where the pages are, if not at their address. After unmap(): a huge page to be recycled.
  std::byte* slot_;
  /// Of the order's pages, those that nothing can write any more.
  PageMask frozen_;
  PageMask changed_;
  PageMask staying_;
  Encoded owned_;
  Encoded cached_;
  SpaceCounters counts_;
  bool pool_refused_ = false;
  bool stays_huge_ = false;
};

size_t Evictor::evict(Lock& lock, Frame& frame, const Eviction& order) {
  if (order.pages.none()) return 0;
  table_.claim(frame);
  lender_.take_back(lock, frame, order.cache_unchanged);
  if (frame.present().none()) {
    counters_.evicted_bytes += kFrameSize;
    table_.release(lock, frame);
    return 0;
  }
  Steps steps(*this, frame, order);
  {
    const Unlocked unlocked(lock);
    steps.freeze();
    steps.store();
    steps.unmap();
  }
  const size_t encoded = steps.commit();
  table_.release(lock, frame);
  return encoded;
}

}  // namespace memx
