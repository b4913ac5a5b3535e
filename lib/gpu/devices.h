// The GPUs of the process, as the C API uses them.
#pragma once

#include "gpu/device.h"

namespace memx {

/// Opens the device on first use, with its pinned memory charged to the pager's budget. It is never
/// closed. Thread-safe.
Result<std::shared_ptr<gpu::Device>> process_device(int ordinal);

}  // namespace memx
