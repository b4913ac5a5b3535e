// Checks on what callers of memx.h pass in.
#pragma once

#include <algorithm>
#include <cstring>

#include "core/status.h"
#include "lib/include/memx.h"

namespace memx {

template <class T>
Status check_not_null(const T* pointer, std::string_view name) {
  return pointer != nullptr ? Status() : fail(EINVAL, "the argument `{}` is null", name);
}

inline Status check_apart(const void* source, const void* destination, size_t size) {
  const auto from = reinterpret_cast<uintptr_t>(source);
  const auto to = reinterpret_cast<uintptr_t>(destination);
  if (std::max(from, to) - std::min(from, to) >= size) return {};
  return fail(EINVAL, "the copy's destination overlaps its source");
}

/// `Depth` is the pager's or a feed's.
template <class Depth>
Result<Depth> read_sleep_depth(uint32_t depth) {
  if (depth == MEMX_SLEEP_POOL) return Depth::kPool;
  if (depth == MEMX_SLEEP_DISK) return Depth::kDisk;
  return fail(EINVAL, "{} is not a depth of sleep; use MEMX_SLEEP_POOL or MEMX_SLEEP_DISK", depth);
}

/// `first_size` is the size that the struct had when it was introduced.
inline Status check_struct_size(size_t size, size_t first_size) {
  // No version will be this large, so the field was left uninitialised.
  constexpr size_t kLargest = 4096;
  if (size >= first_size && size <= kLargest) return {};
  return fail(EINVAL, "struct_size is {}; set it to the struct's sizeof before the call", size);
}

/// Copies `value` to a caller's struct that may be older or newer than ours.
template <class Struct>
Status fill_sized(Struct& out, Struct value, size_t first_size) {
  const size_t size = out.struct_size;
  MEMX_TRY(check_struct_size(size, first_size));
  value.struct_size = size;
  std::memset(&out, 0, size);
  std::memcpy(&out, &value, std::min(size, sizeof value));
  return {};
}

}  // namespace memx
