#include "core/multiply/kernels.h"

#include "core/multiply/reference.h"
#include "core/multiply/results.h"

namespace memx::multiply {

void multiply_by_reference(const Bf16* rows, const Product& product, Workspace&) {
  for (size_t row = 0; row < product.rows; ++row, rows += product.columns) {
    for (size_t vector = 0; vector < product.vector_count; ++vector) {
      const float sum =
          sum_of_products(product.order, rows, product.vector(vector), product.columns);
      write_results(product, vector, row, {&sum, 1});
    }
  }
}

constinit const Kernels kPortableKernels{"portable",
                                         {kReferenceKernel, kReferenceKernel, kReferenceKernel}};

std::span<const Kernels* const> supported_kernels() {
#ifdef __x86_64__
  static constexpr std::array kSets{&kPortableKernels, &kAvx2Kernels, &kAvx512Kernels,
                                    &kAvx512Bf16Kernels};
  // The caller may be a static constructor that runs before the compiler's own.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 =
      avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi");
  const bool bf16 = avx512 && __builtin_cpu_supports("avx512bf16");
  return std::span(kSets).first(bf16 ? 4 : avx512 ? 3 : avx2 ? 2 : 1);
#elif defined(__aarch64__)
  static constexpr std::array kSets{&kPortableKernels, &kNeonKernels};
  return kSets;
#else
  static constexpr std::array kSets{&kPortableKernels};
  return kSets;
#endif
}

}  // namespace memx::multiply
