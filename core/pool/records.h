// What the pool knows about each page and each segment. The pool's lock guards all of it.
#pragma once

#include <algorithm>
#include <optional>

#include "core/codec/codec.h"
#include "core/pool/slab.h"

namespace memx {

/// Names a stored page while someone holds a reference to it.
enum class BlobId : uint32_t { kNone = 0 };

enum class SegmentId : uint32_t { kNone = 0 };

/// A segment's place in the spill file, counted in units of kFrameSize.
enum class DiskExtent : uint32_t {};

constexpr uint64_t file_offset(DiskExtent extent) {
  return static_cast<uint64_t>(extent) * kFrameSize;
}

/// A stored page.
struct Blob {
  static constexpr uint32_t kAlignment = 16;

  /// The room that a page of `size` bytes takes. Never none, so that offsets tell pages apart.
  static constexpr uint32_t footprint_of(size_t size) {
    return static_cast<uint32_t>(round_up(std::max<size_t>(size, 1), kAlignment));
  }

  uint32_t offset() const { return position * kAlignment; }
  uint32_t footprint() const { return footprint_of(size); }
  void set_offset(uint32_t offset) { position = (offset / kAlignment) & 0x1ffff; }

  SegmentId segment = SegmentId::kNone;
  uint32_t references = 1;
  /// Of owned pages only.
  uint64_t hash : 56 = 0;
  Codec codec : 8 = Codec::kRaw;
  uint32_t position : 17 = 0;
  uint32_t size : 15 = 0;
  /// Neighbours in the segment, by offset.
  BlobId previous = BlobId::kNone;
  BlobId next = BlobId::kNone;
  BlobId next_in_bucket = BlobId::kNone;
};
static_assert(sizeof(Blob) == 32, "most of the bookkeeping for each page");
static_assert(kFrameSize / Blob::kAlignment == 1 << 17 && kPageSize < 1 << 15);

/// Memory that is not the pool's, with pages that the pool only reads.
class Loan {
 public:
  /// What it takes from the budget.
  virtual uint64_t cost() const = 0;
  /// Its last page has gone. Called with the pool's lock held, so it must not call the pool.
  virtual void end() = 0;

 protected:
  ~Loan() = default;
};

/// kFrameSize bytes of pages, in memory or in an extent. Once spilled, pages keep their offsets.
///   page_bytes <= live <= used <= kFrameSize
///   writers <= memory_pins, and memory is null exactly if it is spilled and memory_pins == 0
struct Segment {
  enum class State : uint8_t {
    kInMemory,
    /// Its pages are being moved down in place, and cannot be read.
    kSliding,
    /// Being written to the spill file.
    kOutgoing,
    kSpilled,
  };

  struct Holes {
    uint32_t count = 0;
    uint32_t largest = 0;
  };

  bool empty() const { return first == BlobId::kNone; }

  /// For a spilled segment. A lease may be on a page that has died, so it holds the report back.
  /// Punches are slow, so it waits until half is dead: a few rounds in an extent's life.
  bool is_worth_reporting() const {
    if (disk_leases > 0) return false;
    return empty() ? memory_pins == 0 : unreported >= std::max<size_t>(live, 4 * kPageSize);
  }

  std::byte* memory = nullptr;
  /// If set, `memory` is its and may be shorter. The segment is then in no lane, and never moves.
  Loan* loan = nullptr;
  uint64_t serial = 0;
  BlobId first = BlobId::kNone;
  BlobId last = BlobId::kNone;
  /// Where the next page goes.
  uint32_t used = 0;
  /// The sums of its pages' footprints and of their sizes.
  uint32_t live = 0;
  uint32_t page_bytes = 0;
  /// Leases on the memory, and copies or disk writes that use it.
  uint32_t memory_pins = 0;
  /// Batches that have room in it, which they are still filling.
  uint32_t writers = 0;
  uint32_t disk_leases = 0;
  DiskExtent extent{};
  /// Bytes of the extent that have died since it was last reported.
  uint32_t unreported = 0;
  SegmentId next_report = SegmentId::kNone;
  /// Remembered until a page comes or goes, so that statistics need not visit every page.
  mutable std::optional<Holes> holes;
  uint16_t lane = 0;
  State state = State::kInMemory;
  bool awaits_report = false;
};

using BlobTable = Slab<BlobId, Blob, 512>;
using SegmentTable = Slab<SegmentId, Segment, 32>;

/// Calls `visit(begin, end)` for each run of bytes below `limit` that no page of the segment uses.
template <class Visit>
void for_each_gap(const BlobTable& blobs, const Segment& segment, uint32_t limit, Visit visit) {
  uint32_t begin = 0;
  for (BlobId id = segment.first; id != BlobId::kNone; id = blobs[id].next) {
    const Blob& blob = blobs[id];
    if (blob.offset() > begin) visit(begin, blob.offset());
    begin = blob.offset() + blob.footprint();
  }
  if (limit > begin) visit(begin, limit);
}

}  // namespace memx
