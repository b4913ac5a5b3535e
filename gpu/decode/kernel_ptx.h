// The decode kernel as the build embedded it.
#pragma once

namespace memx::gpu::decode {

/// PTX for compute capability 7.5 and later, which the driver compiles. Empty if the build had no
/// nvcc.
const char* kernel_ptx();

}  // namespace memx::gpu::decode
