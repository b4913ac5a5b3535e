// Where some columns of a row-major matrix lie.
#pragma once

#include "core/status.h"
#include "lib/include/memx_runtime.h"
#include "lib/runtime/page_set.h"

namespace memx::runtime {

/// Row r is the `width` bytes from start + r * pitch. A plain value; no sum over its rows wraps.
struct Strip {
  uint64_t start = 0;
  uint64_t width = 0;
  /// At least `width`.
  uint64_t pitch = 0;
  uint64_t rows = 0;

  /// These columns of the tile's matrix, as far as it has them. EINVAL if its size overflows.
  static Result<Strip> of(const memx_runtime_ws_tile_t& tile, uint64_t first_col, uint64_t cols);

  bool empty() const { return width == 0 || rows == 0; }
  uint64_t row_start(uint64_t row) const { return start + row * pitch; }
  /// The pages that hold its bytes below `limit`.
  PageSet pages(uint64_t limit) const;
};

}  // namespace memx::runtime
