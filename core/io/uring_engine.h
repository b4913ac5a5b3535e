#pragma once

#include "core/io/io_engine.h"

namespace memx {

/// One thread that owns a ring. Fails unless a read through that ring works. Should the kernel
/// refuse the ring later, the thread goes on with blocking calls.
Result<std::unique_ptr<IoEngine>> create_uring_engine();

}  // namespace memx
