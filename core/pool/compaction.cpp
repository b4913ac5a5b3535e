// Compaction with no spare memory. A sparse segment's pages go to the end of the open segment.
// When that is full, the rest slide down in place, and their segment becomes the open one.
#include <cstring>

#include "core/pool/pool.h"

namespace memx {
namespace {

struct Move {
  uint32_t from, to, size;
};

/// Names its segment by serial number, since ids are reused while the lock is released.
struct Victim {
  uint64_t serial;
  uint32_t spare;
};

// A segment that was filled to the last page that fitted has nothing to give, at any percentage.
bool is_sparse(const Segment& segment, unsigned occupancy_percent) {
  return uint64_t{segment.live} * 100 < uint64_t{occupancy_percent} * kFrameSize &&
         segment.live + kPageSize <= kFrameSize;
}

uint32_t spare_bytes(const Segment& segment) { return uint32_t{kFrameSize} - segment.live; }

bool is_movable(const Segment& segment) {
  return segment.state == Segment::State::kInMemory && segment.writers == 0;
}

}  // namespace

size_t Pool::compact(unsigned occupancy_percent, size_t segment_limit) {
  const MutexLock turn(maintenance_mutex_);
  const MutexLock lock(mutex_);
  size_t freed = 0;
  for (size_t lane = 0; lane < lanes_.size() && freed < segment_limit; ++lane) {
    if (lanes_[lane].segments * kFrameSize - lanes_[lane].live < kFrameSize) continue;
    freed += compact_lane(lane, occupancy_percent, segment_limit - freed);
  }
  return freed * kFrameSize;
}

size_t Pool::compact_lane(size_t lane, unsigned occupancy_percent, size_t segment_limit) {
  const auto& by_age = stores_[lane % 2].by_age;
  const SegmentId& open = lanes_[lane].open;

  std::vector<Victim> victims;
  uint64_t victims_spare = 0;
  const auto consider = [&](SegmentId id) MEMX_REQUIRES(mutex_) {
    const Segment& segment = segments_[id];
    if (segment.lane != lane || id == open || !is_sparse(segment, occupancy_percent)) return;
    victims.push_back({segment.serial, spare_bytes(segment)});
    victims_spare += spare_bytes(segment);
  };
  const auto open_spare = [&]() MEMX_REQUIRES(mutex_) -> uint64_t {
    if (open == SegmentId::kNone) return 0;
    const Segment& segment = segments_[open];
    return is_sparse(segment, occupancy_percent) ? spare_bytes(segment) : kFrameSize - segment.used;
  };
  for (const auto& [serial, id] : by_age) consider(id);
  // The sparsest last, to be taken first: it frees a segment for the least copying.
  std::ranges::sort(victims, {}, &Victim::spare);

  size_t freed = 0;
  // Other threads can make new victims without end, so the steps are counted.
  for (size_t steps = 2 * victims.size() + 1; steps > 0 && freed < segment_limit; --steps) {
    if (victims.empty() || victims_spare + open_spare() < kFrameSize) break;
    const Victim victim = victims.back();
    victims.pop_back();
    victims_spare -= victim.spare;
    const auto found = by_age.find(victim.serial);
    if (found == by_age.end()) continue;
    const SegmentId id = found->second;
    Segment& segment = segments_[id];
    if (id == open || !is_movable(segment)) continue;

    ++segment.memory_pins;
    if (open != SegmentId::kNone) move_pages(id, open);
    if (!segment.empty() && segment.memory_pins == 1) {
      slide(id);
      const SegmentId closed = std::exchange(lanes_[lane].open, id);
      if (closed != SegmentId::kNone) consider(closed);
    }
    --segment.memory_pins;
    if (settle(id)) ++freed;
  }
  return freed;
}

void Pool::slide(SegmentId id) {
  segments_[id].state = Segment::State::kSliding;
  move_pages(id, id);
  segments_[id].state = Segment::State::kInMemory;
  copy_ended_.notify_all();
}

void Pool::move_pages(SegmentId from, SegmentId to) {
  Segment& source = segments_[from];
  Segment& target = segments_[to];

  // 1. Reserve room for as many of the first pages as fit.
  std::vector<Move> moves;
  uint32_t end = from == to ? 0 : target.used;
  for (BlobId id = source.first; id != BlobId::kNone; id = blobs_[id].next) {
    const Blob& blob = blobs_[id];
    if (end + blob.footprint() > kFrameSize) break;
    moves.push_back({blob.offset(), end, blob.size});
    end += blob.footprint();
  }
  target.used = end;
  target.holes.reset();
  ++target.memory_pins;

  // 2. Copy. Unless this is a slide, readers go on using the old places.
  {
    const MutexUnlock unlock(mutex_);
    for (const Move& move : moves) {
      std::memmove(target.memory + move.to, source.memory + move.from, move.size);
    }
  }

  // 3. Repoint the pages that are still alive. None has been added: the source is closed.
  BlobId id = source.first;
  for (const Move& move : moves) {
    if (id == BlobId::kNone) break;
    Blob& blob = blobs_[id];
    if (blob.offset() != move.from) continue;
    const BlobId moved = std::exchange(id, blob.next);
    if (from == to) {
      blob.set_offset(move.to);
    } else {
      unlink(moved);
      link(moved, to, move.to);
    }
  }
  target.holes.reset();
  --target.memory_pins;
  settle(to);
}

}  // namespace memx
