// XXH3 compiled once for each vector width. xxHash's own dispatcher is an optional part of its
// shared library only, so a build that links it in would be left with SSE2.
#pragma once

#include <span>

#include "core/units.h"

namespace memx::xxh3 {

using Hash = uint64_t(const void* data, size_t size, uint64_t seed);

Hash with_avx2;
Hash with_avx512;

/// Those that this CPU can run, the widest last. All give the same results.
std::span<Hash* const> supported_widths();

}  // namespace memx::xxh3
