// The decode kernel: page_decoder.h on the threads of a CUDA block.
#include "gpu/decode/page_decoder.h"

namespace memx::gpu::decode {

struct CudaBlock {
  template <class T>
  struct PerLane {
    T value;
    MEMX_DEVICE T& operator[](uint32_t) { return value; }
  };

  template <class Work>
  MEMX_DEVICE void each(Work work) {
    work(threadIdx.x);
  }
  template <class Work>
  MEMX_DEVICE void step(Work work) {
    work(threadIdx.x);
    __syncthreads();
  }
  template <class Test>
  MEMX_DEVICE PerLane<uint32_t> ballot(Test test) {
    return {__ballot_sync(0xFFFFFFFF, test(threadIdx.x))};
  }

  MEMX_DEVICE static uint32_t count_ones(uint32_t bits) { return __popc(bits); }
  MEMX_DEVICE static uint32_t shift_pair(uint32_t low, uint32_t high, uint32_t bits) {
    return __funnelshift_r(low, high, bits);
  }
  MEMX_DEVICE static uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    return __byte_perm(low, high, selector);
  }
};

extern "C" __global__ void __launch_bounds__(kLanes) memx_decode_pages(const Job job) {
  __shared__ Shared shared;
  CudaBlock block;
  if (PageDecoder<CudaBlock>(block, shared).decode(job, blockIdx.x)) return;
  // The work that reads this page is already queued. Only a trap keeps it from running.
  *job.refused = blockIdx.x + 1;
  __threadfence_system();
  __trap();
}

}  // namespace memx::gpu::decode
