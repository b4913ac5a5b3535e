#pragma once

#include "core/io/io_engine.h"

namespace memx {

/// Blocking calls on a few threads. One starts now, the others when transfers have to wait.
Result<std::unique_ptr<IoEngine>> create_pread_engine();

}  // namespace memx
