// The decode kernel's own source, on the CPU.
#pragma once

#include "gpu/decode/job.h"

namespace memx::test {

/// Runs `blocks` blocks, and returns false if one of them would have trapped. `seed` chooses the
/// junk in shared memory and the order of the lanes between barriers, which differs for each step:
/// a kernel that depends on either gives different bytes for different seeds.
bool run_decode_kernel(const gpu::decode::Job& job, uint32_t blocks, uint32_t seed);

}  // namespace memx::test
