// Storing the pages of a frame without a turn of the pool's lock for each.
#pragma once

#include "core/pool/pool.h"

namespace memx {

/// Takes room in a segment for all the pages that are still to come, copies them there without the
/// lock, and then enters them together. That is two turns of the lock, one more for each time that
/// the room runs out, and one more where some are duplicates. For one thread, which must wait for
/// nothing meanwhile, since a spill of that segment waits for it.
class Pool::Batch {
 public:
  /// For up to `pages` pages, which are at most those of a frame.
  Batch(Pool& pool, Kind kind, Node node, size_t pages);
  Batch(const Batch&) = delete;
  /// Drops what finish() has not returned.
  ~Batch();

  /// As Pool::put(). False, and the page is left out, if the source refuses a segment.
  bool add(EncodedPage page);
  /// The pages that were added, in order.
  std::vector<Stored> finish();

 private:
  /// A page that has been added and not yet entered.
  struct Draft {
    Codec codec;
    uint32_t size;
    /// In the segment.
    uint32_t offset = 0;
    uint64_t hash = 0;
    /// The position of an earlier draft with the same bytes.
    std::optional<uint32_t> twin = {};
    /// A stored page with the same hash, of which this holds a reference, and where it lies.
    BlobId match = BlobId::kNone;
    SegmentId match_segment = SegmentId::kNone;
    const std::byte* match_bytes = nullptr;
    bool equals_match = false;

    bool has_bytes() const { return codec != Codec::kZero && !twin; }
  };

  std::optional<uint32_t> find_twin(EncodedPage page, uint64_t hash) const;
  bool could_share(BlobId id, const Draft& draft) const MEMX_REQUIRES(pool_.mutex_);
  /// Compares under the lock, so it is for rare cases. Takes a reference.
  BlobId share_equal(const Draft& draft, const std::byte* bytes) MEMX_REQUIRES(pool_.mutex_);

  bool take_room(uint32_t footprint) MEMX_REQUIRES(pool_.mutex_);
  /// Enters the drafts, and gives back the rest of the room. May release the mutex.
  void flush() MEMX_REQUIRES(pool_.mutex_);
  bool find_matches() MEMX_REQUIRES(pool_.mutex_);
  void squeeze_out_duplicates();
  void enter_drafts() MEMX_REQUIRES(pool_.mutex_);
  void leave_room() MEMX_REQUIRES(pool_.mutex_);

  Pool& pool_;
  const Kind kind_;
  const size_t lane_;
  size_t pages_to_come_;
  /// Of the pages that have needed room so far.
  size_t sized_pages_ = 0;
  size_t sized_bytes_ = 0;

  /// The room is [begin_, end_) of this segment, and the drafts fill it up to next_.
  SegmentId segment_ = SegmentId::kNone;
  std::byte* memory_ = nullptr;
  uint32_t begin_ = 0;
  uint32_t next_ = 0;
  uint32_t end_ = 0;

  std::vector<Draft> drafts_;
  std::vector<Stored> stored_;
};

}  // namespace memx
