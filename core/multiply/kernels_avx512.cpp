// The kernels for AVX-512 without BF16 instructions.
#define MEMX_KERNEL [[gnu::target("avx512f,avx512bw,avx512vbmi")]]

#include "core/multiply/avx512_blocks.h"
#include "core/multiply/row_loops.h"

constinit const memx::multiply::Kernels memx::multiply::kAvx512Kernels{
    "avx512", {kLanesKernel, kReferenceKernel, kReferenceKernel}};
