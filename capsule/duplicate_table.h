// Finds the pages that a capsule has stored already.
#pragma once

#include <vector>

#include "capsule/format.h"

namespace memx {

/// Has a fixed size, so it forgets. It keeps the first 5 GiB or so of pages for good, because the
/// usual duplicate is a model's head that repeats its embeddings; of the rest, about the latest
/// 1 GiB. Not thread-safe.
class DuplicateTable {
 public:
  static constexpr size_t kSize = 8 * kMiB;

  /// An earlier entry with the same checksum, size and codec; or null, and `entry` is noted.
  const format::Entry* find_or_add(const format::Entry& entry);

 private:
  using Bucket = std::array<format::Entry, 16>;

  std::vector<Bucket> buckets_ = std::vector<Bucket>(kSize / sizeof(Bucket));
};

}  // namespace memx
