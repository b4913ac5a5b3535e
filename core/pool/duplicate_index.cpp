#include "core/pool/duplicate_index.h"

#include <bit>
#include <utility>

namespace memx {

size_t DuplicateIndex::bucket_of(uint64_t hash) const {
  const size_t span = std::bit_ceil(buckets_.size());
  const size_t bucket = hash & (span - 1);
  return bucket < buckets_.size() ? bucket : bucket - span / 2;
}

void DuplicateIndex::push(BlobId id) {
  Blob& blob = blobs_[id];
  blob.next_in_bucket = std::exchange(buckets_[bucket_of(blob.hash)], id);
}

void DuplicateIndex::push_chain(BlobId first) {
  while (first != BlobId::kNone) push(std::exchange(first, blobs_[first].next_in_bucket));
}

void DuplicateIndex::insert(BlobId id) {
  push(id);
  if (++size_ <= 2 * buckets_.size()) return;
  const size_t split = buckets_.size() - std::bit_floor(buckets_.size());
  buckets_.push_back(BlobId::kNone);
  push_chain(std::exchange(buckets_[split], BlobId::kNone));
}

void DuplicateIndex::erase(BlobId id) {
  BlobId* link = &buckets_[bucket_of(blobs_[id].hash)];
  while (*link != id) link = &blobs_[*link].next_in_bucket;
  *link = blobs_[id].next_in_bucket;
  if (--size_ >= buckets_.size() || buckets_.size() == 1) return;
  const BlobId merged = buckets_.back();
  buckets_.pop_back();
  push_chain(merged);
}

}  // namespace memx
