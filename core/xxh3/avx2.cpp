#include <immintrin.h>

#include "core/xxh3/widths.h"

#ifdef __clang__
#pragma clang attribute push([[gnu::target("avx2")]], apply_to = function)
#else
#pragma GCC target("avx2")
#endif

#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX2
#include <xxhash.h>

#ifdef __clang__
#pragma clang attribute pop
#endif

uint64_t memx::xxh3::with_avx2(const void* data, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}
