// What every exported function does with failures.
#pragma once

#include <exception>
#include <new>

#include "core/status.h"

namespace memx {

/// Returns the status's errno, and keeps a failure's message for memx_last_error().
int report(const Status& status) noexcept;

/// Runs the body of an exported function, which returns a Status, so that no exception leaves it.
template <class Body>
int guarded(Body&& body) noexcept {
  static const Status out_of_memory(ENOMEM, "the system allocator is out of memory");
  try {
    return report(body());
  } catch (const std::bad_alloc&) {
    return report(out_of_memory);
  } catch (const std::exception& error) {
    return report(Status(EIO, error.what()));
  }
}

}  // namespace memx
