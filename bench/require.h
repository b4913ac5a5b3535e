// A benchmark that cannot go on ends the program, with the reason.
#pragma once

#include <memx.h>

#include <cstdlib>

#include "core/status.h"

namespace memx::bench {

inline void require(const Status& status) {
  if (status.ok()) return;
  fmt::print(stderr, "memx-bench: {}\n", status.message());
  std::exit(1);
}

/// For the results of the C API.
inline void require(int code) {
  if (code != 0) require(Status(code, memx_last_error()));
}

template <class T>
T required(Result<T> result) {
  require(result.status());
  return *std::move(result);
}

}  // namespace memx::bench
