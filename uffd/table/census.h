// Reports on a range of a space.
#pragma once

#include <cstdint>

namespace memx {

/// The pages of a range that are stored and not resident.
struct StoredSummary {
  uint64_t pages = 0;
  /// Before deduplication.
  uint64_t bytes = 0;
  /// codec_family() of the first page for which that is not 0, and the number of such pages.
  uint8_t first_family = 0;
  uint64_t family_pages = 0;
};

/// Where the pages of a range are. Each counts once, in the first place that it is in.
struct Census {
  uint64_t resident_pages = 0;
  uint64_t pool_pages = 0;
  /// In the spill file, or only in the model's file.
  uint64_t disk_pages = 0;
  /// Allocated and never written.
  uint64_t untouched_pages = 0;
  /// What the pool's pages take, before deduplication.
  uint64_t pool_bytes = 0;
  /// The part of disk_pages that is in the spill file, and what it takes.
  uint64_t spilled_pages = 0, spilled_bytes = 0;
  /// Those of pool_pages and disk_pages that have the bytes of the model's file.
  uint64_t unchanged_pages = 0;
};

}  // namespace memx
