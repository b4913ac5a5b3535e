#include "core/pool/batch.h"

#include <cstring>

#include "core/must_finish.h"

namespace memx {
namespace {

// Leaves room for the twins of a batch.
constexpr uint32_t kMostReferences = UINT32_MAX / 2;

bool same_bytes(const std::byte* a, const std::byte* b, size_t size) {
  return size == 0 || std::memcmp(a, b, size) == 0;
}

}  // namespace

Pool::Batch::Batch(Pool& pool, Kind kind, Node node, size_t pages)
    : pool_(pool), kind_(kind), lane_(lane_index(node, kind)), pages_to_come_(pages) {
  MEMX_CHECK(pages <= kPagesPerFrame);
  drafts_.reserve(pages);
  stored_.reserve(pages);
}

Pool::Batch::~Batch() {
  if (segment_ == SegmentId::kNone && stored_.empty()) return;
  const MutexLock lock(pool_.mutex_);
  next_ = begin_;
  leave_room();
  for (const Stored& page : stored_) pool_.release_one(page.id);
  pool_.publish_sizes();
}

bool Pool::Batch::add(EncodedPage page) {
  MEMX_CHECK(pages_to_come_ > 0 && page.bytes.size() <= kPageSize);
  --pages_to_come_;
  Draft draft{page.codec,
              page.codec == Codec::kZero ? 0 : static_cast<uint32_t>(page.bytes.size())};
  if (kind_ == Kind::kOwned && draft.has_bytes()) {
    draft.hash = pool_.hash_(page.bytes) & kPageChecksumMask;
    draft.twin = find_twin(page, draft.hash);
  }
  if (draft.has_bytes()) {
    const uint32_t footprint = Blob::footprint_of(draft.size);
    ++sized_pages_;
    sized_bytes_ += footprint;
    if (next_ + footprint > end_) {
      const MutexLock lock(pool_.mutex_);
      flush();
      if (!take_room(footprint)) {
        const BlobId equal = share_equal(draft, page.bytes.data());
        if (equal != BlobId::kNone) stored_.push_back({equal, true, draft.codec, draft.size});
        return equal != BlobId::kNone;
      }
    }
    draft.offset = std::exchange(next_, next_ + footprint);
    if (draft.size > 0) std::memcpy(memory_ + draft.offset, page.bytes.data(), draft.size);
  }
  drafts_.push_back(draft);
  return true;
}

std::vector<Pool::Stored> Pool::Batch::finish() {
  if (!drafts_.empty()) {
    const MutexLock lock(pool_.mutex_);
    flush();
  }
  return std::exchange(stored_, {});
}

std::optional<uint32_t> Pool::Batch::find_twin(EncodedPage page, uint64_t hash) const {
  const auto twin = std::ranges::find_if(drafts_, [&](const Draft& draft) {
    return draft.hash == hash && draft.has_bytes() && draft.codec == page.codec &&
           draft.size == page.bytes.size() &&
           same_bytes(memory_ + draft.offset, page.bytes.data(), draft.size);
  });
  if (twin == drafts_.end()) return std::nullopt;
  return static_cast<uint32_t>(twin - drafts_.begin());
}

bool Pool::Batch::could_share(BlobId id, const Draft& draft) const {
  const Blob& blob = pool_.blobs_[id];
  const Segment& segment = pool_.segments_[blob.segment];
  return segment.lane == lane_ && segment.state != Segment::State::kSliding &&
         blob.references < kMostReferences && blob.codec == draft.codec && blob.size == draft.size;
}

BlobId Pool::Batch::share_equal(const Draft& draft, const std::byte* bytes) {
  const BlobId equal = pool_.duplicates_.find(draft.hash, [&](BlobId id) {
    pool_.mutex_.assume_held();
    const Blob& blob = pool_.blobs_[id];
    return could_share(id, draft) &&
           same_bytes(pool_.segments_[blob.segment].memory + blob.offset(), bytes, draft.size);
  });
  if (equal != BlobId::kNone) ++pool_.blobs_[equal].references;
  return equal;
}

bool Pool::Batch::take_room(uint32_t footprint) {
  MEMX_CHECK(lane_ < pool_.lanes_.size());
  segment_ = pool_.segment_with_room(lane_, footprint);
  if (segment_ == SegmentId::kNone) return false;
  Segment& segment = pool_.segments_[segment_];
  // Room that is left over becomes a hole if another batch has come after, so the guess is close.
  const size_t usual = sized_bytes_ / sized_pages_;
  const size_t wanted =
      footprint + round_up(pages_to_come_ * (usual + usual / 64), Blob::kAlignment);
  memory_ = segment.memory;
  begin_ = next_ = segment.used;
  end_ = segment.used = static_cast<uint32_t>(std::min(begin_ + wanted, kFrameSize));
  segment.holes.reset();
  ++segment.memory_pins;
  ++segment.writers;
  return true;
}

void Pool::Batch::flush() {
  // Half of the drafts must not be entered.
  const MustFinish must_finish;
  if (kind_ == Kind::kOwned && find_matches()) {
    const MutexUnlock unlock(pool_.mutex_);
    squeeze_out_duplicates();
  }
  enter_drafts();
  leave_room();
  pool_.publish_sizes();
}

bool Pool::Batch::find_matches() {
  bool any = false;
  for (Draft& draft : drafts_) {
    if (!draft.has_bytes()) continue;
    draft.match = pool_.duplicates_.find(draft.hash, [&](BlobId id) {
      pool_.mutex_.assume_held();
      return could_share(id, draft);
    });
    if (draft.match == BlobId::kNone) continue;
    Blob& blob = pool_.blobs_[draft.match];
    Segment& segment = pool_.segments_[blob.segment];
    ++blob.references;
    // As for a lease, the bytes stay there even if the page moves or is spilled.
    ++segment.memory_pins;
    draft.match_segment = blob.segment;
    draft.match_bytes = segment.memory + blob.offset();
    any = true;
  }
  return any;
}

void Pool::Batch::squeeze_out_duplicates() {
  next_ = begin_;
  for (Draft& draft : drafts_) {
    if (!draft.has_bytes()) continue;
    const std::byte* bytes = memory_ + draft.offset;
    draft.equals_match =
        draft.match != BlobId::kNone && same_bytes(draft.match_bytes, bytes, draft.size);
    if (draft.equals_match) continue;
    if (draft.offset != next_) std::memmove(memory_ + next_, bytes, draft.size);
    draft.offset = std::exchange(next_, next_ + Blob::footprint_of(draft.size));
  }
}

void Pool::Batch::enter_drafts() {
  const bool owned = kind_ == Kind::kOwned;
  const size_t first = stored_.size();
  BlobId latest = BlobId::kNone;
  for (const Draft& draft : drafts_) {
    Stored& page = stored_.emplace_back(Stored{BlobId::kNone, true, draft.codec, draft.size});
    if (draft.codec == Codec::kZero) {
      page.id = owned ? kOwnedZero : kCacheZero;
      page.duplicate = pool_.stores_[lane_ % 2].zero_references++ > 0 && owned;
    } else if (draft.twin) {
      page.id = stored_[first + *draft.twin].id;
      ++pool_.blobs_[page.id].references;
    } else if (draft.equals_match) {
      page.id = draft.match;
    } else if (draft.match != BlobId::kNone) {
      pool_.release_one(draft.match);
      page.id = share_equal(draft, memory_ + draft.offset);
    }
    if (draft.match != BlobId::kNone) {
      --pool_.segments_[draft.match_segment].memory_pins;
      pool_.settle(draft.match_segment);
    }
    if (page.id != BlobId::kNone) continue;
    page.duplicate = false;
    page.id = pool_.blobs_.add({.hash = draft.hash & kPageChecksumMask,
                                .codec = draft.codec,
                                .size = draft.size & 0x7fff});
    pool_.link(page.id, segment_, draft.offset, std::exchange(latest, page.id));
    if (owned) pool_.duplicates_.insert(page.id);
  }
  drafts_.clear();
}

void Pool::Batch::leave_room() {
  if (segment_ == SegmentId::kNone) return;
  Segment& segment = pool_.segments_[segment_];
  if (segment.used == end_ && next_ < end_) {
    segment.used = next_;
    segment.holes.reset();
    if (segment.state == Segment::State::kInMemory) pool_.offer_room(segment_);
  }
  --segment.memory_pins;
  if (--segment.writers == 0 && segment.state == Segment::State::kOutgoing) {
    pool_.copy_ended_.notify_all();
  }
  pool_.settle(std::exchange(segment_, SegmentId::kNone));
  begin_ = next_ = end_ = 0;
}

}  // namespace memx
