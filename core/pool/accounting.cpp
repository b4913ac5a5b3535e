// The pool's statistics, and the audit that recounts them.
#include "core/pool/pool.h"

namespace memx {
namespace {

// A tree node of three links, a colour and its entry, with the allocator's header.
constexpr size_t kAgeEntryBytes = 64;

Segment::Holes count_holes(const BlobTable& blobs, const Segment& segment) {
  Segment::Holes holes;
  for_each_gap(blobs, segment, segment.used, [&](uint32_t begin, uint32_t end) {
    ++holes.count;
    holes.largest = std::max(holes.largest, end - begin);
  });
  return holes;
}

}  // namespace

uint64_t Pool::dead_bytes() const {
  const MutexLock lock(mutex_);
  uint64_t dead = 0;
  for (const Lane& lane : lanes_) {
    dead += round_down(lane.segments * kFrameSize - lane.live, kFrameSize);
  }
  return dead;
}

uint64_t Pool::count_table_bytes() const {
  return blobs_.memory_bytes() + segments_.memory_bytes() + duplicates_.memory_bytes() +
         (stores_[0].by_age.size() + stores_[1].by_age.size()) * kAgeEntryBytes;
}

Pool::Stats Pool::stats() const {
  const MutexLock lock(mutex_);
  Stats stats{};
  stats.owned_segment_bytes = store(Kind::kOwned).segments_held * kFrameSize;
  stats.cache_segment_bytes = cache_segment_bytes_;
  stats.table_bytes = count_table_bytes();
  stats.owned_bytes = store(Kind::kOwned).page_bytes;
  stats.cache_bytes = store(Kind::kCache).page_bytes;
  stats.spilled_bytes = spilled_bytes_;
  stats.released_copies = released_copies_;
  stats.released_bytes = released_bytes_;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    stats.node_bytes[lane / 2] += lanes_[lane].segments * kFrameSize;
  }
  for (const auto& [serial, id] : store(Kind::kOwned).by_age) {
    const Segment& segment = segments_[id];
    if (segment.used == segment.live || segment.state == Segment::State::kSliding) continue;
    if (!segment.holes) segment.holes = count_holes(blobs_, segment);
    stats.hole_bytes += segment.used - segment.live;
    stats.hole_count += segment.holes->count;
    stats.largest_hole_bytes = std::max<uint64_t>(stats.largest_hole_bytes, segment.holes->largest);
  }
  return stats;
}

void Pool::audit_segment(SegmentId id) const {
  const Segment& segment = segments_[id];
  const bool spilled = segment.state == Segment::State::kSpilled;
  uint32_t live = 0;
  uint32_t page_bytes = 0;
  uint32_t end = 0;
  BlobId previous = BlobId::kNone;
  for (BlobId blob_id = segment.first; blob_id != BlobId::kNone; blob_id = blobs_[blob_id].next) {
    const Blob& blob = blobs_[blob_id];
    MEMX_CHECK(blob.segment == id && blob.previous == previous && blob.references > 0);
    MEMX_CHECK(blob.offset() >= end);
    const bool indexed =
        duplicates_.find(blob.hash, [&](BlobId found) { return found == blob_id; }) == blob_id;
    MEMX_CHECK(indexed == (is_owned(segment) && !spilled));
    end = blob.offset() + blob.footprint();
    live += blob.footprint();
    page_bytes += blob.size;
    previous = blob_id;
  }
  MEMX_CHECK(segment.last == previous && segment.live == live && segment.page_bytes == page_bytes);
  MEMX_CHECK(segment.used <= kFrameSize && segment.writers <= segment.memory_pins);
  MEMX_CHECK((segment.memory == nullptr) == (spilled && segment.memory_pins == 0));
  if (spilled) {
    MEMX_CHECK(is_owned(segment) && (segment.awaits_report || !segment.is_worth_reporting()));
    return;
  }
  MEMX_CHECK(segment.disk_leases == 0 && (!segment.empty() || segment.memory_pins > 0));
  if (segment.loan != nullptr) return;
  MEMX_CHECK(stores_[segment.lane % 2].by_age.at(segment.serial) == id);
  if (segment.state == Segment::State::kSliding) return;
  MEMX_CHECK(end <= segment.used);
  const Segment::Holes holes = count_holes(blobs_, segment);
  MEMX_CHECK(!segment.holes ||
             (segment.holes->count == holes.count && segment.holes->largest == holes.largest));
}

void Pool::audit() const {
  const MutexLock lock(mutex_);
  std::vector<Lane> lanes(lanes_.size());
  std::array<Store, 2> stores;
  uint64_t pages = 0;
  uint64_t indexed = 0;
  uint64_t unspilled = 0;
  uint64_t outgoing = 0;
  uint64_t reports = 0;
  uint64_t spilled_bytes = 0;
  uint64_t loan_bytes = 0;
  segments_.for_each([&](SegmentId id) {
    mutex_.assume_held();
    audit_segment(id);
    const Segment& segment = segments_[id];
    uint64_t count = 0;
    for (BlobId blob = segment.first; blob != BlobId::kNone; blob = blobs_[blob].next) ++count;
    pages += count;
    if (segment.loan != nullptr) {
      loan_bytes += segment.loan->cost();
      stores[segment.lane % 2].page_bytes += segment.page_bytes;
      return;
    }
    if (segment.memory != nullptr) ++stores[segment.lane % 2].segments_held;
    if (segment.awaits_report) ++reports;
    if (segment.state == Segment::State::kOutgoing) ++outgoing;
    if (segment.state == Segment::State::kSpilled) {
      spilled_bytes += segment.page_bytes;
      return;
    }
    ++unspilled;
    ++lanes[segment.lane].segments;
    lanes[segment.lane].live += segment.live;
    stores[segment.lane % 2].page_bytes += segment.page_bytes;
    if (is_owned(segment)) indexed += count;
  });

  MEMX_CHECK(table_bytes_ == count_table_bytes() && loan_bytes == loan_bytes_);
  MEMX_CHECK(pages == blobs_.size() && indexed == duplicates_.size());
  MEMX_CHECK(outgoing == outgoing_segments_ && spilled_bytes == spilled_bytes_);
  MEMX_CHECK(unspilled == stores_[0].by_age.size() + stores_[1].by_age.size());
  for (SegmentId id = first_report_; id != SegmentId::kNone; id = segments_[id].next_report) {
    --reports;
  }
  MEMX_CHECK(reports == 0);
  for (size_t kind = 0; kind < stores.size(); ++kind) {
    MEMX_CHECK(stores[kind].segments_held == stores_[kind].segments_held);
    MEMX_CHECK(stores[kind].page_bytes == stores_[kind].page_bytes);
  }
  for (size_t index = 0; index < lanes.size(); ++index) {
    const Lane& lane = lanes_[index];
    MEMX_CHECK(lanes[index].segments == lane.segments && lanes[index].live == lane.live);
    if (lane.open == SegmentId::kNone) continue;
    const Segment& open = segments_[lane.open];
    MEMX_CHECK(open.lane == index && open.state == Segment::State::kInMemory);
  }
}

}  // namespace memx
