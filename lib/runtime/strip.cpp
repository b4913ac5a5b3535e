#include "lib/runtime/strip.h"

#include <algorithm>

namespace memx::runtime {

Result<Strip> Strip::of(const memx_runtime_ws_tile_t& tile, uint64_t first_col, uint64_t cols) {
  if (first_col >= tile.cols || cols == 0 || tile.rows == 0) return Strip();
  uint64_t pitch = 0;
  uint64_t size = 0;
  if (__builtin_mul_overflow(tile.cols, tile.elem_size, &pitch) ||
      __builtin_mul_overflow(tile.rows, pitch, &size)) {
    return fail(EINVAL, "a matrix of {} by {} elements of {} bytes overflows size_t", tile.rows,
                tile.cols, tile.elem_size);
  }
  const uint64_t width = std::min(cols, tile.cols - first_col) * tile.elem_size;
  return Strip{first_col * tile.elem_size, width, pitch, tile.rows};
}

PageSet Strip::pages(uint64_t limit) const {
  if (empty() || start >= limit) return {};
  const uint64_t count = std::min(rows, divide_up(limit - start, pitch));
  const auto covering = [&](uint64_t first_row, uint64_t last_row) {
    const uint64_t end = std::min(limit, row_start(last_row) + width);
    return PageRange::covering(row_start(first_row), end - row_start(first_row));
  };
  // No page fits between such rows, and there can be far more of them than pages.
  if (pitch - width < kPageSize) return covering(0, count - 1);
  PageSet found;
  for (uint64_t row = 0; row < count; ++row) found.append(covering(row, row));
  return found;
}

}  // namespace memx::runtime
