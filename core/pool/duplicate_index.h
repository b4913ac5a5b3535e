#pragma once

#include <deque>

#include "core/pool/records.h"

namespace memx {

/// Finds pages by hash, through chains that run through the pages' own records. It uses linear
/// hashing: growing or shrinking touches one bucket, so no call ever rehashes the whole table.
/// Not thread-safe.
class DuplicateIndex {
 public:
  explicit DuplicateIndex(BlobTable& blobs) : blobs_(blobs) {}

  void insert(BlobId id);
  /// Does not allocate.
  void erase(BlobId id);

  /// The first page with this hash that `accept` takes, or kNone.
  template <class Accept>
  BlobId find(uint64_t hash, Accept accept) const {
    BlobId id = buckets_[bucket_of(hash)];
    while (id != BlobId::kNone && !(blobs_[id].hash == hash && accept(id))) {
      id = blobs_[id].next_in_bucket;
    }
    return id;
  }

  size_t size() const { return size_; }
  size_t memory_bytes() const { return buckets_.size() * sizeof(BlobId); }

 private:
  size_t bucket_of(uint64_t hash) const;
  void push(BlobId id);
  void push_chain(BlobId first);

  BlobTable& blobs_;
  std::deque<BlobId> buckets_{BlobId::kNone};
  size_t size_ = 0;
};

}  // namespace memx
