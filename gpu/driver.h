// The one door to the CUDA driver, which is loaded at run time. All of it is thread-safe.
#pragma once

#include "core/status.h"
#include "gpu/cuda_abi.h"

namespace memx::gpu {

/// Whether this is a child that was forked after the driver was loaded. Ask before taking a lock.
bool in_forked_child();
/// ENOTSUP in such a child.
Status check_not_forked();

/// ENOMEM for OUT_OF_MEMORY, EAGAIN for NOT_READY and EIO for the rest: the driver does not promise
/// which code a broken rule gives.
Status driver_failure(const char* symbol, cu::Code code);

template <class... Parameters>
struct DriverCall {
  const char* symbol;
  cu::Code (*unchecked)(Parameters...) = nullptr;

  Status operator()(Parameters... arguments) const {
    MEMX_TRY(check_not_forked());
    const cu::Code code = unchecked(arguments...);
    return code == cu::kSuccess ? Status() : driver_failure(symbol, code);
  }
};

/// MEMX_TRY(driver().mem_unmap(address, size)). Most calls need Context::enter() first.
struct Driver {
#define MEMX_DECLARE_CALL(name, symbol, ...) DriverCall<__VA_ARGS__> name{#symbol};
  MEMX_CUDA_CALLS(MEMX_DECLARE_CALL)
#undef MEMX_DECLARE_CALL
};

/// Loads and initialises libcuda.so.1, for good. ENODEV, with the cause, if there is no usable
/// driver; the next call then tries again.
Status load_driver();

/// Whether load_driver() has succeeded in this very process. Never blocks.
bool driver_loaded();

/// After load_driver() has succeeded.
const Driver& driver();

/// For destructors, which can only log a failure.
void warn_if_failed(const Status& status);

}  // namespace memx::gpu
