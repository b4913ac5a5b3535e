#include "uffd/residency.h"

#include "uffd/readers.h"

namespace memx {
namespace {

using Queue = Frame::Queue;

Queue queue_for(const Frame& frame) {
  if (frame.present.none()) return Queue::kNone;
  if (frame.region.is_heap()) {
    if ((frame.present - frame.pinned - frame.held).none()) return Queue::kGuarded;
    if (!frame.passing) return Queue::kRecent;
  } else {
    if (frame.held.any()) return Queue::kGuarded;
    if (frame.kept()) return Queue::kKept;
  }
  return frame.ahead ? Queue::kAhead : Queue::kPassing;
}

template <class T>
uint64_t size_of(const std::unique_ptr<T>& table) {
  return table ? sizeof(T) : 0;
}

}  // namespace

void Residency::refile(Frame& frame) {
  Region& region = frame.region;
  Frame::Counted& counted = frame.counted;
  frame.stamped &= frame.present;
  frame.shared &= frame.present;
  if (frame.stored.none()) frame.blobs.reset();
  if (frame.stamped.none() && !frame.busy) frame.stamps.reset();
  if (frame.held.none()) frame.hold_counts.reset();
  budget_.recharge(Budget::Use::kBookkeeping, counted.tables,
                   size_of(frame.blobs) + size_of(frame.stamps) + size_of(frame.hold_counts));
  recharge(region);

  const uint64_t stored_pages = (frame.stored - frame.present).count();
  region.counters.stored_pages += stored_pages - std::exchange(counted.stored_pages, stored_pages);
  region.counters.resident_pages += frame.present.count() - counted.resident / kPageSize;
  region.kept_frames -= std::exchange(counted.kept, frame.kept()) ? 1 : 0;
  region.kept_frames += frame.kept() ? 1 : 0;

  const Queue target = queue_for(frame);
  bytes_in(frame.queue, region.is_heap()) -= counted.resident;
  budget_.recharge(Budget::Use::kResident, counted.resident, frame.present.bytes());
  bytes_in(target, region.is_heap()) += counted.resident;
  if (target != frame.queue) {
    if (frame.queue != Queue::kNone) queue(frame.queue).erase(frame.position);
    // A frame that has lost its place among the kept is the ring's first to go.
    const bool demoted = frame.queue == Queue::kKept && target == Queue::kPassing;
    std::list<Frame*>& frames = queue(target);
    if (target != Queue::kNone) {
      frame.position = frames.insert(demoted ? frames.begin() : frames.end(), &frame);
    }
    frame.queue = target;
  }

  if (frame.cached().any() && !frame.pooled()) {
    dormant_.insert(&frame);
  } else {
    dormant_.erase(&frame);
  }
}

void Residency::attach_blobs(Frame& frame, PageMask pages, std::span<const Pool::Stored> blobs) {
  MEMX_CHECK((frame.stored & pages).none() && blobs.size() == pages.count());
  if (pages.none()) return;
  if (!frame.blobs) frame.blobs = std::make_unique<PerPage<BlobId>>();
  auto blob = blobs.begin();
  for (const size_t page : pages) {
    (*frame.blobs)[page] = blob->id;
    if (frame.in_file.has(page)) {
      cached_bytes_ += blob->size;
      ++cached_pages_;
    }
    ++blob;
  }
  frame.stored |= pages;
  if (cached_pages_ >= 4 * kPagesPerFrame) {
    pooled_frame_size_ = cached_bytes_ * kPagesPerFrame / cached_pages_;
  }
}

void Residency::drop_blobs(Frame& frame, PageMask pages) {
  pages &= frame.stored;
  if (pages.none()) return;
  PerPage<BlobId> ids;
  size_t count = 0;
  for (const size_t page : pages) {
    const BlobId id = std::exchange((*frame.blobs)[page], BlobId::kNone);
    ids[count++] = id;
    if (frame.in_file.has(page)) {
      cached_bytes_ -= pool_.info(id).size;
      --cached_pages_;
    }
  }
  pool_.release(std::span(ids).first(count));
  frame.stored -= pages;
}

void Residency::moved(KeepPolicy::Entry& entry) {
  auto& frame = static_cast<Frame&>(entry);
  if (!frame.pooled()) drop_blobs(frame, frame.cached());
  refile(frame);
}

uint64_t Residency::owned_pool_bytes() const {
  return left_after(budget_.used(Budget::Use::kPool), cached_bytes_);
}

uint64_t Residency::owned_bytes() const {
  return bytes_[static_cast<size_t>(Queue::kRecent)][1] + owned_pool_bytes();
}

void Residency::add_model_demand(Demands& demands) const {
  for (const Region* model : models_) {
    const bool in_use =
        model->seen_at && (cycle_ == 0 || policy_.now() - *model->seen_at <= 2 * cycle_);
    demands.models += in_use ? model->bytes().size() : model->kept_frames * kFrameSize;
  }
}

const Shares& Residency::divide(Demands demands, uint64_t reserve, Time now) {
  budget_.recharge(Budget::Use::kBookkeeping, charged_pool_tables_, pool_.table_bytes());
  const uint64_t usable =
      left_after(budget_.limit(), budget_.used(Budget::Use::kBookkeeping) +
                                      budget_.used(Budget::Use::kPinned) + reserve);
  const uint64_t held_models = bytes_in(Queue::kGuarded, false);
  // Pins give way before the work stops.
  const uint64_t least = std::min(usable, std::max<uint64_t>(2 * kFrameSize, usable / 16));
  demands.available =
      std::max(least, left_after(usable, held_models + bytes_in(Queue::kGuarded, true)));
  add_model_demand(demands);
  demands.models = left_after(demands.models, held_models);
  demands.models_claim = models_claim_ = std::min(models_claim_, demands.available);
  demands.owned = owned_bytes();
  demands.owned_streams = now < heap_streams_until_;
  demands.pooled_frames = policy_.pooled_count();
  demands.pooled_frame_size = pooled_frame_size_;
  shares_ = divide_budget(demands);
  policy_.set_quotas(shares_.kept_frames, shares_.pooled_frames);
  return shares_;
}

// Models and owned memory compete as the two lists of ARC do: a miss on either side moves the
// border between them in that side's favour.
void Residency::place(Frame& frame, PageMask pages, bool in_stream, Time now) {
  frame.load_number = ++loads_;
  if (frame.region.is_heap()) {
    const PageMask restored = pages & frame.stored;
    models_claim_ = left_after(models_claim_, restored.bytes());
    if (frame.present.any()) return;
    // A scan of more than fits would flush itself out of an LRU queue. Letting few of its frames
    // in keeps most of the old ones, and still follows a workload that has moved on.
    constexpr uint64_t kOneStaysIn = 8;
    const bool crowded = owned_bytes() + 2 * kFrameSize > shares_.owned_limit;
    frame.passing =
        in_stream && restored.any() && crowded && ++heap_stream_loads_ % kOneStaysIn != 0;
    if (frame.passing) heap_streams_until_ = now + std::chrono::seconds(2);
    return;
  }
  if (frame.present.none() && frame.held.none()) {
    if (const uint64_t interval = policy_.miss(frame); interval > 0) {
      cycle_ = std::max(interval, cycle_ - cycle_ / 16);
      if (!frame.kept()) models_claim_ += kFrameSize;
    }
  }
  frame.region.seen_at = policy_.now();
}

void Residency::touch(Frame& frame) {
  if (!frame.region.is_heap()) {
    frame.region.seen_at = policy_.now();
    policy_.touch(frame);
  }
  if (std::exchange(frame.ahead, false)) refile(frame);
  freshen(frame);
}

void Residency::freshen(Frame& frame) {
  frame.load_number = loads_;
  if (frame.queue == Queue::kNone) return;
  std::list<Frame*>& frames = queue(frame.queue);
  frames.splice(frames.end(), frames, frame.position);
}

void Residency::doubt_read_ahead() {
  for (Frame* frame : queue(Queue::kAhead)) frame->load_number = 0;
}

Residency::Victim Residency::first_in(Queue name, Moment moment, bool take_pinned) {
  for (Frame* frame : queue(name)) {
    if (frame->busy || moment.now < frame->retry_at) continue;
    PageMask pages = frame->present - frame->held;
    if (!take_pinned) pages -= frame->pinned;
    if (!moment.can_spill) pages -= frame->stubborn;
    if (pages.any()) pages -= Readers::spared(*frame, moment.now);
    if (frame->parked != nullptr ? pages.full() : pages.any()) {
      return {Victim::Kind::kPages, frame, pages};
    }
  }
  return {};
}

// The pool is colder than anything resident, but holds more per byte: it gets a quarter.
Residency::Victim Residency::owned_victim(Moment moment) {
  const bool can_spill = moment.spill_helps && pool_.spillable_segments() > 0;
  const Victim spill{.kind = Victim::Kind::kSpill, .pages = {}};
  if (can_spill && moment.pool_is_full) return spill;
  if (can_spill && owned_pool_bytes() > std::max<uint64_t>(owned_bytes() / 4, kFrameSize)) {
    return spill;
  }
  return first_in(Queue::kRecent, moment);
}

Residency::Victim Residency::owned_excess(Moment moment) {
  return owned_is_over_limit() ? owned_victim(moment) : Victim{};
}

Residency::Victim Residency::easy_victim(Moment moment, bool for_read_ahead) {
  using Kind = Victim::Kind;
  if (!dormant_.empty()) return {Kind::kCachedCopies, *dormant_.begin(), {}};
  const Victim excess = owned_excess(moment);
  if (excess.kind == Kind::kPages) return excess;
  // Read-ahead that is still unused when the ring has gone round twice was a wrong guess.
  if (const Victim ahead = first_in(Queue::kAhead, moment);
      ahead.frame != nullptr && loads_ - ahead.frame->load_number > 2 * shares_.ring / kFrameSize) {
    return ahead;
  }
  const uint64_t behind = bytes_in(Queue::kPassing, false) + bytes_in(Queue::kPassing, true);
  if (for_read_ahead && behind <= shares_.behind) return excess;
  const Victim passing = first_in(Queue::kPassing, moment);
  return passing.kind == Kind::kPages ? passing : excess;
}

Residency::Victim Residency::any_victim(Moment moment) {
  using Kind = Victim::Kind;
  for (const Queue name : {Queue::kAhead, Queue::kKept}) {
    if (const Victim victim = first_in(name, moment); victim.frame != nullptr) return victim;
  }
  if (KeepPolicy::Entry* pooled = policy_.worst_pooled()) {
    return {Kind::kCachedCopies, static_cast<Frame*>(pooled), {}};
  }
  if (const Victim owned = owned_victim(moment); owned.kind != Kind::kNone) return owned;
  // With a single segment the pool is at its smallest: spilling it would only open another.
  const uint64_t segments = moment.spill_helps ? pool_.spillable_segments() : 0;
  if (segments <= 1) {
    for (const Queue name : {Queue::kGuarded, Queue::kRecent, Queue::kPassing}) {
      if (const Victim victim = first_in(name, moment, true); victim.frame != nullptr)
        return victim;
    }
  }
  return {.kind = segments > 0 ? Kind::kSpill : Kind::kNone, .pages = {}};
}

}  // namespace memx
