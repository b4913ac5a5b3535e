#pragma once

#include <array>
#include <cstdint>

#include "core/codec/codec.h"

namespace memx {

/// Pages compressed, and kPageSize less the stored size for each.
struct Savings {
  uint64_t pages = 0;
  uint64_t bytes = 0;
};

/// What has happened in one space. All but the first two only rise.
struct SpaceCounters {
  /// Pages in the pool or spill file that are not resident.
  uint64_t stored_pages = 0;
  uint64_t resident_pages = 0;

  /// Touches of stored pages, and first writes to watched ones; not first touches of new memory.
  uint64_t faults = 0;
  /// Requests, read-ahead included, that restored at least one page.
  uint64_t prefetches = 0;
  uint64_t prefetch_hits = 0;

  Savings compressed;
  /// By the low bits of codec_family(): 0 is untyped, 1 to 7 are 0x81 to 0x87.
  std::array<Savings, 8> by_family;
  Savings weights;
  Savings kv_cache;
  uint64_t duplicates = 0;
  uint64_t duplicate_stored_bytes = 0;

  void count_compression(Codec codec, size_t size, Role role, bool duplicate) {
    const auto add = [size](Savings& savings) {
      ++savings.pages;
      savings.bytes += kPageSize - size;
    };
    add(compressed);
    add(by_family[codec_family(codec) % by_family.size()]);
    if (role == Role::kWeight) add(weights);
    if (role == Role::kKvCache) add(kv_cache);
    if (duplicate) {
      ++duplicates;
      duplicate_stored_bytes += size;
    }
  }

  /// Adds what count_compression() has counted there.
  void add_compressions(const SpaceCounters& other) {
    const auto add = [](Savings& savings, Savings more) {
      savings.pages += more.pages;
      savings.bytes += more.bytes;
    };
    add(compressed, other.compressed);
    for (size_t i = 0; i < by_family.size(); ++i) add(by_family[i], other.by_family[i]);
    add(weights, other.weights);
    add(kv_cache, other.kv_cache);
    duplicates += other.duplicates;
    duplicate_stored_bytes += other.duplicate_stored_bytes;
  }
};

}  // namespace memx
