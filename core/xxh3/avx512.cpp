// GCC 12 mistakes the deliberately undefined vectors in its own header for bugs.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>

#include "core/xxh3/widths.h"

#ifdef __clang__
#pragma clang attribute push([[gnu::target("avx512f")]], apply_to = function)
#else
#pragma GCC target("avx512f")
#endif

#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX512
#include <xxhash.h>

#ifdef __clang__
#pragma clang attribute pop
#endif

uint64_t memx::xxh3::with_avx512(const void* data, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}
