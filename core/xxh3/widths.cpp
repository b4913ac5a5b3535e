#include "core/xxh3/widths.h"

#include <array>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace memx::xxh3 {

std::span<Hash* const> supported_widths() {
#ifdef __x86_64__
  static constexpr std::array<Hash*, 3> kWidths{XXH3_64bits_withSeed, with_avx2, with_avx512};
  // The caller may be a static constructor that runs before the compiler's own.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2");
  return std::span(kWidths).first(__builtin_cpu_supports("avx512f") ? 3 : avx2 ? 2 : 1);
#else
  static constexpr std::array<Hash*, 1> kWidths{XXH3_64bits_withSeed};
  return kWidths;
#endif
}

}  // namespace memx::xxh3
