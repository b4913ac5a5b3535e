// The pool's side of spilling: which segments leave memory, and which parts of the file are dead.
#include "core/pool/pool.h"

namespace memx {

std::vector<Pool::Outgoing> Pool::begin_spill(size_t segment_limit) {
  const MutexLock turn(maintenance_mutex_);
  MutexLock lock(mutex_);
  std::vector<Outgoing> picked;
  const auto pick = [&](bool open) MEMX_REQUIRES(mutex_) {
    for (const auto& [serial, id] : store(Kind::kOwned).by_age) {
      if (picked.size() == segment_limit) return;
      const Segment& segment = segments_[id];
      // The pages of a batch may yet appear anywhere.
      const bool growing = segment.writers > 0;
      if (segment.state != Segment::State::kInMemory || (segment.empty() && !growing)) continue;
      if ((lanes_[segment.lane].open == id) != open) continue;
      uint32_t begin = 0;
      uint64_t end = segment.used;
      if (!growing) {
        begin = static_cast<uint32_t>(round_down(blobs_[segment.first].offset(), kDiskBlock));
        end = blobs_[segment.last].offset() + blobs_[segment.last].footprint();
      }
      end = round_up(end, kDiskBlock);
      picked.push_back({id, begin, Bytes(segment.memory + begin, end - begin)});
    }
  };
  pick(/*open=*/false);
  if (picked.empty()) pick(/*open=*/true);

  for (const Outgoing& outgoing : picked) {
    Segment& segment = segments_[outgoing.segment];
    segment.state = Segment::State::kOutgoing;
    ++segment.memory_pins;
    ++outgoing_segments_;
    SegmentId& open = lanes_[segment.lane].open;
    if (open == outgoing.segment) open = SegmentId::kNone;
  }
  for (const Outgoing& outgoing : picked) {
    while (segments_[outgoing.segment].writers > 0) copy_ended_.wait(lock);
  }
  return picked;
}

void Pool::finish_spill(SegmentId id, DiskExtent extent) {
  const MutexLock lock(mutex_);
  Segment& segment = segments_[id];
  MEMX_CHECK(segment.state == Segment::State::kOutgoing);
  for (BlobId blob = segment.first; blob != BlobId::kNone; blob = blobs_[blob].next) {
    duplicates_.erase(blob);
  }
  leave_lane(id);
  spilled_bytes_ += segment.page_bytes;
  segment.state = Segment::State::kSpilled;
  segment.extent = extent;
  segment.unreported = segment.used - segment.live;
  publish_sizes();
  --outgoing_segments_;
  --segment.memory_pins;
  settle(id);
}

void Pool::abort_spill(SegmentId id) {
  const MutexLock lock(mutex_);
  Segment& segment = segments_[id];
  MEMX_CHECK(segment.state == Segment::State::kOutgoing);
  segment.state = Segment::State::kInMemory;
  // With the disk full, the room that is left in the segment is needed more than ever.
  offer_room(id);
  --outgoing_segments_;
  --segment.memory_pins;
  settle(id);
}

std::optional<Pool::DeadSpace> Pool::take_dead_disk_space() {
  const MutexLock lock(mutex_);
  while (first_report_ != SegmentId::kNone) {
    const SegmentId id = first_report_;
    Segment& segment = segments_[id];
    first_report_ = segment.next_report;
    segment.awaits_report = false;
    // A lease has come since. Its end queues the segment again.
    if (!segment.is_worth_reporting()) continue;

    DeadSpace dead;
    for_each_gap(blobs_, segment, kFrameSize, [&](uint32_t gap_begin, uint32_t gap_end) {
      const uint64_t begin = round_up(gap_begin, kDiskBlock);
      const uint64_t end = round_down(gap_end, kDiskBlock);
      if (begin < end) dead.ranges.push_back({file_offset(segment.extent) + begin, end - begin});
    });
    segment.unreported = 0;
    if (segment.empty()) {
      dead.freed = segment.extent;
      segments_.remove(id);
      publish_sizes();
    }
    return dead;
  }
  return std::nullopt;
}

bool Pool::has_dead_disk_space() const {
  const MutexLock lock(mutex_);
  return first_report_ != SegmentId::kNone;
}

uint64_t Pool::spillable_segments() const {
  const MutexLock lock(mutex_);
  return store(Kind::kOwned).by_age.size() - outgoing_segments_;
}

}  // namespace memx
