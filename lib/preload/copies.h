// memx can do nothing for a program that reads its model into its own memory, and says so.
#pragma once

#include <cstddef>

namespace memx::preload {

/// Smaller reads are of headers, or of programs that keep nothing.
inline constexpr size_t kLeastCopy = 64 * 1024;

/// For after a read of at least that size. Keeps errno.
void note_copy(int fd, const void* out, size_t size);

}  // namespace memx::preload
