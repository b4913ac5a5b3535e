#pragma once

#include "tools/memx-top/machine.h"

namespace memx::top {

/// The GPUs and their memory, from NVIDIA's management library, which unlike CUDA takes none of it.
/// Empty without that library or its driver. For one thread at a time.
std::vector<Device> read_gpus();

}  // namespace memx::top
