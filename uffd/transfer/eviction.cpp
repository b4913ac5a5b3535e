#include "uffd/transfer/eviction.h"

#include "core/checksum.h"
#include "uffd/transfer/frame_moves.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

using SlotState = FrameSlots::State;

/// The steps of one eviction. The constructor and commit() need the mutex, and the others not.
class Departure {
 public:
  Departure(Machinery& machinery, Frame& frame, const Eviction& order)
      : machinery_(machinery),
        frame_(frame),
        order_(order),
        writable_(frame.region.writable()),
        with_copy_(order.encode_again ? PageMask() : frame.has_copy()),
        to_cache_(order.cache_unchanged ? frame.in_file - frame.stored : PageMask()),
        whole_huge_page_(frame.huge && order.pages.full()),
        movable_(can_move_out(machinery, frame, order.pages)),
        slot_(frame.parked),
        frozen_(order.pages) {
    MEMX_CHECK((order.pages - (frame.present - frame.held)).none());
    MEMX_CHECK(frame.parked == nullptr || order.pages.full());
    MEMX_CHECK(!writable_ || ((order.pages & with_copy_) - frame.stamped).none());
    if (writable_ || to_cache_.any()) hints_ = frame.region.hints(frame.index);
  }

  // Moving is better than protecting where it works: it refuses pages that a device may write.
  void freeze() {
    if (slot_ != nullptr || !writable_) return;
    if (movable_) slot_ = take_slot();
    if (slot_ != nullptr) {
      frozen_ = move_out(machinery_, frame_, order_.pages, slot_);
    } else {
      set_protection(frozen_, true);
    }
  }

  void store() {
    Encoder& encoder = Workbench::of_this_thread().encoder;
    for (const size_t page : writable_ ? frozen_ : frozen_& to_cache_) {
      const Bytes plain(&(slot_ != nullptr ? slot_ : frame_.address)[page * kPageSize], kPageSize);
      const bool unchanged =
          !writable_ || (with_copy_.has(page) &&
                         checksum(plain, machinery_.stamp_seed) == (*frame_.stamps)[page]);
      if (unchanged && !to_cache_.has(page)) continue;
      if (!unchanged) changed_ |= PageMask::only(page);

      if (pool_refused_) continue;
      hints_[page].effort = order_.effort;
      const EncodedPage encoded = encoder.encode(plain, hints_[page]);
      std::optional<Pool::Stored> blob;
      if (encoded.codec != Codec::kRaw || !order_.only_if_smaller) {
        blob = machinery_.pool.put(encoded, unchanged ? Pool::Kind::kCache : Pool::Kind::kOwned,
                                   frame_.node);
        pool_refused_ = !blob;
      }
      if (blob) {
        blobs_.push_back(*blob);
        encoded_ |= PageMask::only(page);
      }
    }
    staying_ = changed_ - encoded_;
  }

  void unmap() {
    // The idle sweep wants to hear of writes to what stays.
    const bool watch = frame_.region.is_heap();
    if (slot_ == nullptr) {
      if (!watch) set_protection(staying_, false);
      if (!writable_ && whole_huge_page_ && movable_) slot_ = take_slot();
      if (slot_ != nullptr && machinery_.backend->move_out(slot_, frame_.bytes()) == kFrameSize)
        return;
      whole_huge_page_ = false;
      discard_pages(machinery_, frame_, frozen_ - staying_, frame_.present);
    } else if (staying_.full()) {
      stays_huge_ =
          map_slot(machinery_, frame_, std::exchange(slot_, nullptr), {frame_.huge, watch, true});
    } else {
      staying_.for_each_run(slot_, [&](Bytes run) {
        machinery_.backend->copy(frame_.address + (run.data() - slot_), run, watch);
      });
      whole_huge_page_ = whole_huge_page_ && frozen_.full();
    }
    if (slot_ != nullptr && !whole_huge_page_) {
      sys::discard({slot_, kFrameSize});
      machinery_.slots.give(std::exchange(slot_, nullptr), SlotState::kWindow, frame_.node);
    }
  }

  size_t commit() {
    Residency& residency = machinery_.residency;
    const PageMask gone = frozen_ - staying_;
    residency.drop_blobs(frame_, changed_);
    frame_.in_file -= changed_;
    residency.attach_blobs(frame_, encoded_, blobs_);
    auto blob = blobs_.begin();
    for (const size_t page : encoded_) {
      frame_.region.counters.count_compression(blob->codec, blob->size, hints_[page].role,
                                               blob->duplicate);
      ++blob;
    }

    machinery_.governor.note_unshared((gone & frame_.shared).bytes());
    frame_.present -= gone;
    frame_.stamped -= frozen_;
    frame_.prefetched -= gone;
    frame_.stubborn = (frame_.stubborn - gone) | staying_;
    if (frame_.region.is_heap()) frame_.watched = (frame_.watched - gone) | staying_;
    frame_.parked = nullptr;
    frame_.huge = stays_huge_;
    frame_.ahead = false;
    if (frozen_ != order_.pages || pool_refused_) {
      // Longer than trying every other frame takes, or a fault would go round them for ever.
      const uint64_t frames = machinery_.budget.used(Budget::Use::kResident) / kFrameSize;
      frame_.retry_at = Clock::now() + std::chrono::milliseconds(100 + 5 * frames);
    }
    machinery_.counters.evicted_bytes += gone.bytes();
    // In this order, so that the page is never charged twice.
    residency.refile(frame_);
    if (slot_ != nullptr) machinery_.slots.give(slot_, SlotState::kSpare, frame_.node);
    return encoded_.count();
  }

 private:
  std::byte* take_slot() {
    return machinery_.slots.take(whole_huge_page_ ? SlotState::kEmpty : SlotState::kWindow,
                                 frame_.node);
  }

  void set_protection(PageMask pages, bool on) {
    pages.for_each_run(frame_.address,
                       [&](MutableBytes run) { machinery_.backend->write_protect(run, on); });
  }

  Machinery& machinery_;
  Frame& frame_;
  const Eviction order_;
  const bool writable_;
  const PageMask with_copy_;
  const PageMask to_cache_;
  PerPage<Hint> hints_;
  bool whole_huge_page_;
  const bool movable_;
  /// Where the pages are, if not at their address. After unmap(): a huge page to be recycled.
  std::byte* slot_;
  /// Of the order's pages, those that nothing can write any more.
  PageMask frozen_;
  PageMask changed_;
  PageMask encoded_;
  PageMask staying_;
  std::vector<Pool::Stored> blobs_;
  bool pool_refused_ = false;
  bool stays_huge_ = false;
};

}  // namespace

size_t evict(Machinery& machinery, Lock& lock, Frame& frame, const Eviction& order) {
  if (order.pages.none()) return 0;
  machinery.claim(frame);
  Departure departure(machinery, frame, order);
  {
    const Unlocked unlocked(lock);
    departure.freeze();
    departure.store();
    departure.unmap();
  }
  const size_t encoded = departure.commit();
  machinery.release(lock, frame);
  machinery.reclaimer.limit_spares(lock);
  return encoded;
}

}  // namespace memx
