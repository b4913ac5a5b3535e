#include "core/codec/kernels.h"

namespace memx::codecs {

std::span<const Kernels* const> supported_kernels() {
#ifdef __x86_64__
  static constexpr std::array kSets{&kPortableKernels, &kAvx2Kernels, &kAvx512Kernels};
  // The caller may be a static constructor that runs before the compiler's own.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
                    __builtin_cpu_supports("popcnt");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
  return std::span(kSets).first(avx512 ? 3 : avx2 ? 2 : 1);
#elif defined(__aarch64__)
  static constexpr std::array kSets{&kPortableKernels, &kNeonKernels};
  return kSets;
#else
  static constexpr std::array kSets{&kPortableKernels};
  return kSets;
#endif
}

}  // namespace memx::codecs
