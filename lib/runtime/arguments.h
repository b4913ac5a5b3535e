// Checks of arguments that need no knowledge of the runtime.
#pragma once

#include <cstring>

#include "lib/arguments.h"

namespace memx::runtime {

inline Result<std::string> read_path(const char* path) {
  if (path == nullptr || *path == '\0') return fail(EINVAL, "the path is null or empty");
  return std::string(path);
}

/// Copies the first `needed` bytes of a caller's struct, if its struct_size is 0 or covers them.
template <class Struct>
Result<Struct> read_sized(const Struct* given, size_t needed, std::string_view name) {
  MEMX_TRY(check_not_null(given, name));
  const uint32_t size = given->struct_size;
  if (size != 0 && size < needed) {
    return fail(EINVAL, "`{}` has a struct_size of {}; set it to {}", name, size, sizeof(Struct));
  }
  Struct copy{};
  std::memcpy(&copy, given, needed);
  return copy;
}

/// Sets a result that the caller need not ask for.
inline void tell(uint64_t* out, uint64_t value) {
  if (out != nullptr) *out = value;
}

}  // namespace memx::runtime
