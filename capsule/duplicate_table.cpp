#include "capsule/duplicate_table.h"

#include <algorithm>

namespace memx {

const format::Entry* DuplicateTable::find_or_add(const format::Entry& entry) {
  Bucket& bucket = buckets_[entry.checksum() % buckets_.size()];
  for (format::Entry& known : bucket) {
    if (known.size() == 0) {
      known = entry;
      return nullptr;
    }
    if (known.checksum() == entry.checksum() && known.size() == entry.size() &&
        known.codec() == entry.codec()) {
      return &known;
    }
  }
  constexpr size_t kPlacesForRecent = 4;
  std::shift_left(bucket.end() - kPlacesForRecent, bucket.end(), 1);
  bucket.back() = entry;
  return nullptr;
}

}  // namespace memx
