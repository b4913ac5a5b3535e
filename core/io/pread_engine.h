#pragma once

#include "core/io/io_engine.h"

namespace memx {

/// Blocking calls on threads, whose number is the queue depth that the disk sees. One starts now,
/// the others when transfers have to wait: up to one for each of the `cores`, but 8 to 64.
Result<std::unique_ptr<IoEngine>> create_pread_engine(unsigned cores);

}  // namespace memx
