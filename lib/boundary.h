// What every exported function does with failures.
#pragma once

#include <exception>
#include <new>

#include "core/fork_lock.h"
#include "core/status.h"

namespace memx {

/// Returns `code`, and keeps the message for memx_last_error(). Does not allocate.
int report(int code, std::string_view message) noexcept;

/// Returns the status's errno, and keeps a failure's message for memx_last_error().
inline int report(const Status& status) noexcept {
  return status.ok() ? 0 : report(status.code(), status.message());
}

/// Runs the body of an exported function, which returns a Status, so that no exception leaves it.
template <class Body>
int guarded(Body&& body) noexcept {
  const NoFork no_fork;
  try {
    return report(body());
  } catch (const std::bad_alloc&) {
    return report(ENOMEM, "the system allocator is out of memory");
  } catch (const std::exception& error) {
    return report(EIO, error.what());
  }
}

}  // namespace memx
