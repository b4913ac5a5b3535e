// Storing, reading and releasing pages.
#include "core/pool/pool.h"

#include <cstring>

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
    : source_(source), hash_(hash), lanes_(2 * node_count) {}

Pool::~Pool() {
  for (const Store& kind : stores_) {
    for (const auto& [serial, id] : kind.by_age) {
      source_.return_segment(segments_[id].memory, node_of(segments_[id]));
    }
  }
}

std::optional<Pool::Stored> Pool::put(EncodedPage page, Kind kind, Node node) {
  const size_t lane = lane_index(node, kind);
  const bool owned = kind == Kind::kOwned;
  MEMX_CHECK(page.bytes.size() <= kPageSize);
  const auto size = static_cast<uint32_t>(page.bytes.size());
  if (page.codec == Codec::kZero) {
    const MutexLock lock(mutex_);
    const bool known = stores_[static_cast<size_t>(kind)].zero_references++ > 0;
    return Stored{owned ? kOwnedZero : kCacheZero, owned && known, Codec::kZero, 0};
  }
  const uint64_t hash = owned ? hash_(page.bytes) : 0;

  const MutexLock lock(mutex_);
  MEMX_CHECK(lane < lanes_.size());
  if (const BlobId equal = owned ? find_equal(page, hash, lane) : BlobId::kNone;
      equal != BlobId::kNone) {
    ++blobs_[equal].references;
    return Stored{equal, true, page.codec, size};
  }
  const SegmentId segment_id = segment_with_room(lane, Blob::footprint_of(size));
  if (segment_id == SegmentId::kNone) return std::nullopt;
  Segment& segment = segments_[segment_id];
  const BlobId id =
      blobs_.add({.hash = hash & kPageChecksumMask, .codec = page.codec, .size = size & 0x7fff});
  std::byte* target = segment.memory + segment.used;
  link(id, segment_id, segment.used);
  segment.used += Blob::footprint_of(size);
  ++segment.memory_pins;
  ++segment.writers;

  {
    const MutexUnlock unlock(mutex_);
    std::copy(page.bytes.begin(), page.bytes.end(), target);
  }

  // No settle(): the new page keeps the segment alive.
  --segment.memory_pins;
  if (--segment.writers == 0 && segment.state == Segment::State::kOutgoing) {
    copy_ended_.notify_all();
  }
  if (owned) duplicates_.insert(id);
  return Stored{id, false, page.codec, size};
}

void Pool::release(std::span<const BlobId> ids) {
  const MutexLock lock(mutex_);
  for (const BlobId id : ids) {
    if (id != BlobId::kNone) release_one(id);
  }
}

Pool::Info Pool::info(BlobId id) const {
  if (is_zero(id)) return {Codec::kZero, 0, false};
  const MutexLock lock(mutex_);
  const Blob& blob = blobs_[id];
  return {blob.codec, blob.size, segments_[blob.segment].state == Segment::State::kSpilled};
}

Pool::Lease Pool::open(std::span<const BlobId> ids, LeaseLimits limits) {
  Lease lease;
  if (ids.empty()) return lease;
  lease.pool_ = this;
  lease.places_.reserve(ids.size());
  lease.pins_.reserve(ids.size());
  size_t segments = 0;
  size_t spilled_pages = 0;

  MutexLock lock(mutex_);
  for (const BlobId id : ids) {
    if (is_zero(id)) {
      lease.places_.emplace_back(EncodedPage{});
      continue;
    }
    const Blob& blob = blobs_[id];
    while (segments_[blob.segment].state == Segment::State::kSliding) copy_ended_.wait(lock);
    MEMX_CHECK(blob.references > 0);
    Segment& segment = segments_[blob.segment];
    const Lease::Pin pin{blob.segment, segment.state == Segment::State::kSpilled};
    if (pin.on_disk && spilled_pages++ == limits.spilled_pages) break;
    // From the back, since neighbours mostly share a segment.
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

BlobId Pool::find_equal(EncodedPage page, uint64_t hash, size_t lane) const {
  return duplicates_.find(hash, [&](BlobId id) {
    mutex_.assume_held();
    const Blob& blob = blobs_[id];
    const Segment& segment = segments_[blob.segment];
    return segment.lane == lane && segment.state != Segment::State::kSliding &&
           blob.references < UINT32_MAX && blob.codec == page.codec &&
           blob.size == page.bytes.size() &&
           (blob.size == 0 ||
            std::memcmp(segment.memory + blob.offset(), page.bytes.data(), blob.size) == 0);
  });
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
  return open;
}

void Pool::link(BlobId id, SegmentId segment_id, uint32_t offset) {
  Blob& blob = blobs_[id];
  Segment& segment = segments_[segment_id];
  blob.segment = segment_id;
  blob.set_offset(offset);
  // Pages may have been appended while compaction was filling the room that it had reserved.
  blob.previous = segment.last;
  blob.next = BlobId::kNone;
  while (blob.previous != BlobId::kNone && blobs_[blob.previous].offset() > offset) {
    blob.next = std::exchange(blob.previous, blobs_[blob.previous].previous);
  }
  (blob.previous == BlobId::kNone ? segment.first : blobs_[blob.previous].next) = id;
  (blob.next == BlobId::kNone ? segment.last : blobs_[blob.next].previous) = id;

  segment.live += blob.footprint();
  segment.page_bytes += blob.size;
  segment.holes.reset();
  lanes_[segment.lane].live += blob.footprint();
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
    lanes_[segment.lane].live -= blob.footprint();
    store_of(segment).page_bytes -= blob.size;
  }
}

void Pool::release_one(BlobId id) {
  if (is_zero(id)) {
    const Kind kind = id == kOwnedZero ? Kind::kOwned : Kind::kCache;
    uint64_t& references = stores_[static_cast<size_t>(kind)].zero_references;
    MEMX_CHECK(references > 0);
    if (--references == 0 && kind == Kind::kOwned) ++released_copies_;
    return;
  }
  Blob& blob = blobs_[id];
  MEMX_CHECK(blob.references > 0);
  if (--blob.references > 0) return;
  const SegmentId segment_id = blob.segment;
  if (const Segment& segment = segments_[segment_id]; is_owned(segment)) {
    ++released_copies_;
    released_bytes_ += blob.size;
    if (segment.state != Segment::State::kSpilled) duplicates_.erase(id);
  }
  unlink(id);
  blobs_.remove(id);
  settle(segment_id);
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
  }
  return frees_memory;
}

}  // namespace memx
