// Storing, reading and releasing pages.
#include "core/pool/pool.h"

#include "core/must_finish.h"
#include "core/pool/batch.h"

namespace memx {

Pool::Lease& Pool::Lease::operator=(Lease&& other) noexcept {
  Lease taken(std::move(other));
  std::swap(pool_, taken.pool_);
  std::swap(places_, taken.places_);
  std::swap(pins_, taken.pins_);
  return *this;
}

Pool::Lease::~Lease() {
  if (!pins_.empty()) pool_->end_lease(pins_);
}

Pool::Pool(SegmentSource& source, size_t node_count, uint64_t (*hash)(Bytes))
    : source_(source), hash_(hash), lanes_(2 * node_count) {
  const MutexLock lock(mutex_);
  publish_sizes();
}

Pool::~Pool() {
  for (const Store& kind : stores_) {
    for (const auto& [serial, id] : kind.by_age) {
      source_.return_segment(segments_[id].memory, node_of(segments_[id]));
    }
  }
}

std::optional<Pool::Stored> Pool::put(EncodedPage page, Kind kind, Node node) {
  Batch batch(*this, kind, node, 1);
  if (!batch.add(page)) return std::nullopt;
  return batch.finish().front();
}

std::vector<Pool::Stored> Pool::borrow(std::span<const EncodedPage> pages, Loan& loan) {
  const MustFinish must_finish;
  std::vector<Stored> stored;
  Segment segment;
  segment.memory = const_cast<std::byte*>(pages.front().bytes.data());
  segment.loan = &loan;
  segment.used = kFrameSize;
  segment.lane = static_cast<uint16_t>(lane_index({}, Kind::kCache));

  const MutexLock lock(mutex_);
  const SegmentId id = segments_.add(segment);
  loan_bytes_ += loan.cost();
  for (const auto& [codec, bytes] : pages) {
    const auto size = static_cast<uint32_t>(bytes.size());
    stored.push_back({blobs_.add({.codec = codec, .size = size & 0x7fff}), false, codec, size});
    link(stored.back().id, id, static_cast<uint32_t>(bytes.data() - segment.memory));
  }
  publish_sizes();
  return stored;
}

uint64_t Pool::release(std::span<const BlobId> ids) {
  uint64_t bytes = 0;
  if (ids.empty()) return bytes;
  const MutexLock lock(mutex_);
  for (const BlobId id : ids) {
    if (id != BlobId::kNone) bytes += release_one(id);
  }
  publish_sizes();
  return bytes;
}

std::vector<Pool::Info> Pool::describe(std::span<const BlobId> ids) const {
  std::vector<Info> infos(ids.size(), {Codec::kZero, 0, false});
  if (ids.empty()) return infos;
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (is_zero(ids[i])) continue;
    const Blob& blob = blobs_[ids[i]];
    infos[i] = {blob.codec, blob.size, segments_[blob.segment].state == Segment::State::kSpilled};
  }
  return infos;
}

Pool::Lease Pool::open(std::span<const BlobId> ids, LeaseLimits limits) {
  Lease lease;
  if (ids.empty()) return lease;
  lease.pool_ = this;
  lease.places_.reserve(ids.size());
  lease.pins_.reserve(ids.size());
  size_t segments = 0;
  size_t spilled_pages = 0;

  // The segment of the latest page, if that is in memory. Neighbours mostly share one.
  SegmentId latest = SegmentId::kNone;
  const std::byte* memory = nullptr;

  MutexLock lock(mutex_);
  for (const BlobId id : ids) {
    if (is_zero(id)) {
      lease.places_.emplace_back(EncodedPage{});
      continue;
    }
    const Blob& blob = blobs_[id];
    MEMX_CHECK(blob.references > 0);
    if (blob.segment == latest) {
      lease.places_.emplace_back(EncodedPage{blob.codec, {memory + blob.offset(), blob.size}});
      continue;
    }
    while (segments_[blob.segment].state == Segment::State::kSliding) copy_ended_.wait(lock);
    Segment& segment = segments_[blob.segment];
    const Lease::Pin pin{blob.segment, segment.state == Segment::State::kSpilled};
    if (pin.on_disk && spilled_pages++ == limits.spilled_pages) break;
    if (std::find(lease.pins_.rbegin(), lease.pins_.rend(), pin) == lease.pins_.rend()) {
      if (!pin.on_disk) {
        if (segments >= limits.sure_segments && leased_segments_ >= limits.segments_of_all) break;
        ++segments;
        ++leased_segments_;
      }
      ++(pin.on_disk ? segment.disk_leases : segment.memory_pins);
      lease.pins_.push_back(pin);
    }
    lease.places_.push_back(place_of(blob));
    latest = pin.on_disk ? SegmentId::kNone : blob.segment;
    memory = segment.memory;
  }
  return lease;
}

void Pool::end_lease(std::span<const Lease::Pin> pins) {
  const MutexLock lock(mutex_);
  for (const auto [id, on_disk] : pins) {
    Segment& segment = segments_[id];
    if (!on_disk) --leased_segments_;
    if (--(on_disk ? segment.disk_leases : segment.memory_pins) == 0) settle(id);
  }
}

Pool::Place Pool::place_of(const Blob& blob) const {
  const Segment& segment = segments_[blob.segment];
  if (segment.state == Segment::State::kSpilled) {
    return OnDisk{file_offset(segment.extent) + blob.offset(), blob.size, blob.codec, blob.hash};
  }
  return EncodedPage{blob.codec, Bytes(segment.memory + blob.offset(), blob.size)};
}

SegmentId Pool::segment_with_room(size_t lane, uint32_t footprint) {
  SegmentId& open = lanes_[lane].open;
  if (open != SegmentId::kNone && segments_[open].used + footprint <= kFrameSize) return open;

  Segment segment;
  segment.lane = static_cast<uint16_t>(lane);
  segment.memory = source_.take_segment(node_of(segment));
  if (segment.memory == nullptr) return SegmentId::kNone;
  segment.serial = next_serial_++;
  open = segments_.add(segment);
  Store& kind = store_of(segment);
  kind.by_age.emplace_hint(kind.by_age.end(), segment.serial, open);
  ++kind.segments_held;
  ++lanes_[lane].segments;
  publish_sizes();
  return open;
}

void Pool::offer_room(SegmentId id) {
  const Segment& segment = segments_[id];
  SegmentId& open = lanes_[segment.lane].open;
  const size_t open_used = open == SegmentId::kNone ? kFrameSize : segments_[open].used;
  if (segment.used + kPageSize <= open_used) open = id;
}

void Pool::link(BlobId id, SegmentId segment_id, uint32_t offset, BlobId before) {
  Blob& blob = blobs_[id];
  Segment& segment = segments_[segment_id];
  blob.segment = segment_id;
  blob.set_offset(offset);
  // Pages may have been appended while a batch or compaction was filling the room that it had.
  blob.previous = before != BlobId::kNone ? before : segment.last;
  blob.next = before != BlobId::kNone ? blobs_[before].next : BlobId::kNone;
  while (blob.previous != BlobId::kNone && blobs_[blob.previous].offset() > offset) {
    blob.next = std::exchange(blob.previous, blobs_[blob.previous].previous);
  }
  (blob.previous == BlobId::kNone ? segment.first : blobs_[blob.previous].next) = id;
  (blob.next == BlobId::kNone ? segment.last : blobs_[blob.next].previous) = id;

  segment.live += blob.footprint();
  segment.page_bytes += blob.size;
  segment.holes.reset();
  if (segment.loan == nullptr) lanes_[segment.lane].live += blob.footprint();
  store_of(segment).page_bytes += blob.size;
}

void Pool::unlink(BlobId id) {
  const Blob& blob = blobs_[id];
  Segment& segment = segments_[blob.segment];
  (blob.previous == BlobId::kNone ? segment.first : blobs_[blob.previous].next) = blob.next;
  (blob.next == BlobId::kNone ? segment.last : blobs_[blob.next].previous) = blob.previous;

  segment.live -= blob.footprint();
  segment.page_bytes -= blob.size;
  segment.holes.reset();
  if (segment.state == Segment::State::kSpilled) {
    segment.unreported += blob.footprint();
    spilled_bytes_ -= blob.size;
  } else {
    if (segment.loan == nullptr) lanes_[segment.lane].live -= blob.footprint();
    store_of(segment).page_bytes -= blob.size;
  }
}

uint32_t Pool::release_one(BlobId id) {
  if (is_zero(id)) {
    const Kind kind = id == kOwnedZero ? Kind::kOwned : Kind::kCache;
    uint64_t& references = stores_[static_cast<size_t>(kind)].zero_references;
    MEMX_CHECK(references > 0);
    if (--references == 0 && kind == Kind::kOwned) ++released_copies_;
    return 0;
  }
  Blob& blob = blobs_[id];
  MEMX_CHECK(blob.references > 0);
  const uint32_t size = blob.size;
  if (--blob.references > 0) return size;
  const SegmentId segment_id = blob.segment;
  const Segment& segment = segments_[segment_id];
  if (is_owned(segment)) {
    ++released_copies_;
    released_bytes_ += blob.size;
    if (segment.state != Segment::State::kSpilled) duplicates_.erase(id);
  }
  unlink(id);
  blobs_.remove(id);
  if (segment.empty() || segment.state == Segment::State::kSpilled) settle(segment_id);
  return size;
}

void Pool::leave_lane(SegmentId id) {
  const Segment& segment = segments_[id];
  Lane& lane = lanes_[segment.lane];
  if (lane.open == id) lane.open = SegmentId::kNone;
  --lane.segments;
  lane.live -= segment.live;
  store_of(segment).page_bytes -= segment.page_bytes;
  store_of(segment).by_age.erase(segment.serial);
}

bool Pool::settle(SegmentId id) {
  Segment& segment = segments_[id];
  const bool spilled = segment.state == Segment::State::kSpilled;
  const bool frees_memory =
      segment.memory != nullptr && segment.memory_pins == 0 && (spilled || segment.empty());
  if (frees_memory && segment.loan != nullptr) {
    loan_bytes_ -= segment.loan->cost();
    segment.loan->end();
    segments_.remove(id);
    publish_sizes();
    return true;
  }
  if (frees_memory) {
    source_.return_segment(std::exchange(segment.memory, nullptr), node_of(segment));
    --store_of(segment).segments_held;
  }
  if (spilled && !segment.awaits_report && segment.is_worth_reporting()) {
    segment.awaits_report = true;
    segment.next_report = std::exchange(first_report_, id);
  }
  if (frees_memory && !spilled) {
    leave_lane(id);
    segments_.remove(id);
    publish_sizes();
  }
  return frees_memory;
}

}  // namespace memx
