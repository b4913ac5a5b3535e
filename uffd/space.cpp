// A space's life, its allocations, and the calls that bring pages in.
#include "uffd/space.h"

#include "uffd/frame_moves.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

enum class Pins { kDrop, kKeep };

/// Returns pages to the state in which they have never been touched.
void clear(Machinery& machinery, Lock& lock, Frame& frame, PageMask pages,
           Pins pins = Pins::kDrop) {
  pages.full() ? machinery.wait_for_claim(lock, frame) : settle(machinery, lock, frame);
  machinery.claim(frame);
  if (const PageMask mapped = pages & (frame.present | frame.poisoned); mapped.any()) {
    const Unlocked unlocked(lock);
    if (frame.parked != nullptr) {
      sys::discard({frame.parked, kFrameSize});
      machinery.slots.give(frame.parked,
                           frame.huge ? FrameSlots::State::kEmpty : FrameSlots::State::kWindow,
                           frame.node);
    } else {
      discard_pages(machinery, frame, pages, frame.present);
    }
  }
  if ((pages & frame.present).any()) {
    frame.parked = nullptr;
    frame.huge = frame.ahead = false;
  }
  machinery.residency.drop_blobs(frame, pages);
  machinery.held_bytes -= (frame.held & pages).bytes();
  for (const size_t page : frame.held& pages) (*frame.hold_counts)[page] = 0;
  if (pins == Pins::kDrop) frame.pinned -= pages;
  for (PageMask* mask :
       {&frame.present, &frame.locked, &frame.held, &frame.poisoned, &frame.suspect, &frame.watched,
        &frame.stubborn, &frame.bounced, &frame.prefetched, &frame.sealing, &frame.slept}) {
    *mask -= pages;
  }
  if (frame.present.none()) {
    machinery.sweep.cancel(frame);
    machinery.residency.policy().forget(frame);
  }
  machinery.release(lock, frame);
}

}  // namespace

Space::Space(Machinery& machinery, std::shared_ptr<Region> region)
    : machinery_(machinery), region_(std::move(region)) {
  all.add(region_->bytes(), *this);
}

Space::~Space() {
  all.remove(region_->bytes());
  Lock lock(machinery_.mutex);
  Region& region = *region_;
  region.closed = true;
  region.for_each_frame(region.all_pages(), [&](Frame& frame, PageMask pages) {
    clear(machinery_, lock, frame, pages);
  });
  machinery_.changed.wait(lock, [&] { return region.claims == 0; });
  machinery_.readers.forget(region);
  machinery_.residency.remove_model(region);
  machinery_.budget.recharge(Budget::Use::kBookkeeping, region.charged, 0);
  machinery_.regions.erase(region.bytes().data());
  {
    const Unlocked unlocked(lock);
    machinery_.backend->retire(region.bytes());
    region.unmap();
    // A thread that was still waiting here now gets SIGSEGV.
    machinery_.backend->wake(region.bytes());
  }
  machinery_.reclaimer.limit_spares(lock);
}

std::byte* Space::data() const { return region_->bytes().data(); }
size_t Space::size() const { return region_->bytes().size(); }
bool Space::is_heap() const { return region_->is_heap(); }
bool Space::writable() const { return region_->writable(); }

SpaceCounters Space::counters() const {
  const Lock lock(machinery_.mutex);
  return region_->counters;
}

StoredSummary Space::summarize(PageRange pages) const {
  StoredSummary summary;
  Lock lock(machinery_.mutex);
  region_->for_each_frame(pages, [&](const Frame& frame, PageMask here) {
    machinery_.wait_for_claim(lock, frame);
    for (const size_t page : (here & frame.stored) - frame.present) {
      const Pool::Info info = machinery_.pool.info((*frame.blobs)[page]);
      const uint8_t family = codec_family(info.codec);
      ++summary.pages;
      summary.bytes += info.size;
      if (family != 0 && summary.family_pages++ == 0) summary.first_family = family;
    }
  });
  return summary;
}

Census Space::census(PageRange pages) const {
  constexpr uint64_t kFramesAtOnce = 16;
  Census census;
  const uint64_t end = divide_up(pages.end(), kPagesPerFrame);
  for (uint64_t index = pages.first / kPagesPerFrame; index < end;) {
    const Lock lock(machinery_.mutex);
    for (const uint64_t stop = std::min(end, index + kFramesAtOnce); index < stop; ++index) {
      PageMask rest = PageMask::of(pages, index) & region_->usable_pages(index);
      if (const Frame* frame = region_->find_frame(index)) {
        census.resident_pages += (rest & frame->present).count();
        rest -= frame->present;
        for (const size_t page : rest & frame->stored) {
          const Pool::Info info = machinery_.pool.info((*frame->blobs)[page]);
          ++(info.spilled ? census.spilled_pages : census.pool_pages);
          (info.spilled ? census.spilled_bytes : census.pool_bytes) += info.size;
        }
        rest -= frame->stored;
      }
      (region_->is_heap() ? census.untouched_pages : census.disk_pages) += rest.count();
    }
  }
  census.disk_pages += census.spilled_pages;
  return census;
}

void Space::allocate(PageRange pages, Hint hint) {
  // Not a Lock: only the first step allocates, so it may throw and the caller get ENOMEM.
  const std::lock_guard lock(machinery_.mutex);
  region_->add_allocation(pages, hint);
  machinery_.residency.recharge(*region_);
  if (machinery_.budget.used() > machinery_.budget.limit()) machinery_.keeper.wake_by(Time::min());
}

void Space::free(PageRange pages) {
  Lock lock(machinery_.mutex);
  region_->remove_allocation(pages);
  machinery_.residency.recharge(*region_);
  region_->for_each_frame(
      pages, [&](Frame& frame, PageMask here) { clear(machinery_, lock, frame, here); });
  machinery_.map_relief.run(lock);
  machinery_.reclaimer.limit_spares(lock);
}

Status Space::zero(PageRange pages) {
  Lock lock(machinery_.mutex);
  bool held = false;
  region_->for_each_frame(
      pages, [&](const Frame& frame, PageMask here) { held = held || (frame.held & here).any(); });
  if (held) return fail(EINVAL, "{}: cannot discard a range that is held", region_->name());
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    clear(machinery_, lock, frame, here, Pins::kKeep);
  });
  machinery_.map_relief.run(lock);
  machinery_.reclaimer.limit_spares(lock);
  return {};
}

Status Space::adopt(uint64_t page, EncodedPage encoded, Origin origin) {
  Lock lock(machinery_.mutex);
  MEMX_TRY(machinery_.reclaimer.wait_for_room(lock, {.resident_bytes = kPageSize, .frame_on = {}}));
  MEMX_TRY(machinery_.reclaimer.check_room());
  lock.unlock();
  const auto blob =
      machinery_.pool.put(encoded, Pool::Kind::kOwned, machinery_.numa.current_node());
  if (!blob) return fail(ENOMEM, "no addresses are left for the compressed pool");
  lock.lock();

  Frame& frame = region_->frame(page / kPagesPerFrame);
  machinery_.wait_for_claim(lock, frame);
  const size_t index = page % kPagesPerFrame;
  if (!(region_->usable_pages(frame.index) - frame.present - frame.stored).has(index)) {
    machinery_.pool.release({&blob->id, 1});
    return fail(EINVAL, "the allocation was used or freed while it was being filled");
  }
  machinery_.residency.attach_blobs(frame, PageMask::only(index), {&*blob, 1});
  machinery_.residency.refile(frame);
  if (origin == Origin::kMoved) return {};
  region_->counters.count_compression(blob->codec, blob->size,
                                      region_->hints(frame.index)[index].role, blob->duplicate);
  return {};
}

Status Space::restore(PageRange pages) {
  Lock lock(machinery_.mutex);
  return std::make_shared<Fetch>(machinery_, region_, pages, Fetch::Purpose::kPrefetch)
      ->complete(lock);
}

void Space::prefetch(PageRange pages) {
  const Lock lock(machinery_.mutex);
  if (machinery_.keeper.is_backlogged()) return;
  machinery_.keeper.add_prefetch(
      std::make_shared<Fetch>(machinery_, region_, pages, Fetch::Purpose::kBackgroundPrefetch));
}

bool Space::count_prefetch(PageRange pages) {
  const Lock lock(machinery_.mutex);
  bool restores = false;
  region_->for_each_frame(pages, [&](const Frame& frame, PageMask here) {
    restores = restores || (here & frame.restorable()).any();
  });
  if (restores) ++region_->counters.prefetches;
  return restores;
}

void Space::mark_accessed(PageRange pages) {
  const Lock lock(machinery_.mutex);
  region_->for_each_frame(pages, [&](Frame& frame, PageMask here) {
    region_->counters.prefetch_hits += (frame.prefetched & here).count();
    frame.prefetched -= here;
  });
}

Status Space::wake(PageRange pages) {
  Lock lock(machinery_.mutex);
  pages = region_->with_padding(pages);
  return std::make_shared<Fetch>(machinery_, region_, pages, Fetch::Purpose::kWake)->complete(lock);
}

}  // namespace memx
