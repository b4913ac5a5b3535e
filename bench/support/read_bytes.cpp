#include "bench/support/read_bytes.h"

#include <algorithm>
#include <cstring>

namespace memx::bench {
namespace {

/// Inlined into each caller, so that it is compiled for that caller's instruction set.
template <class Vector>
[[gnu::always_inline]] inline uint64_t sum_words(Bytes bytes) {
  constexpr size_t kStep = 4 * sizeof(Vector);
  Vector sums[4] = {};
  size_t at = 0;
  for (; bytes.size() - at >= kStep; at += kStep) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      Vector loaded;
      std::memcpy(&loaded, &bytes[at + i * sizeof loaded], sizeof loaded);
      sums[i] += loaded;
    }
  }
  const Vector lanes = sums[0] + sums[1] + sums[2] + sums[3];
  uint64_t sum = 0;
  for (size_t lane = 0; lane < sizeof lanes / sizeof sum; ++lane) sum += lanes[lane];
  for (; at < bytes.size(); at += sizeof sum) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    sum += word;
  }
  return sum;
}

using Vector16 = uint64_t __attribute__((vector_size(16)));

#ifdef __x86_64__
using Vector32 = uint64_t __attribute__((vector_size(32)));

[[gnu::target("avx2")]] uint64_t sum_words_avx2(Bytes bytes) { return sum_words<Vector32>(bytes); }
#endif

}  // namespace

uint64_t read_every_byte(Bytes bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return sum_words_avx2(bytes);
#endif
  return sum_words<Vector16>(bytes);
}

}  // namespace memx::bench
