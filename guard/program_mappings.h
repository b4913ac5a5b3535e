// Managed memory that the program got from mmap(), under memx-run. Unlike the rest, it is the
// program's to unmap and to change.
#pragma once

#include <optional>

#include "core/units.h"

namespace memx::guard {

/// Each call gives 0 or an errno, or nothing if the range has no such memory. Ranges are whole
/// pages of the kernel's. Called inside a NoFork, from any thread.
class ProgramMappings {
 public:
  virtual ~ProgramMappings() = default;

  virtual std::optional<int> unmap(MutableBytes range) = 0;
  virtual std::optional<int> protect(MutableBytes range, int protection) = 0;
  /// MADV_DONTNEED on writable memory, which undoes the program's writes.
  virtual std::optional<int> revert(MutableBytes range) = 0;
  /// On success `range` is the new one.
  virtual std::optional<int> resize(MutableBytes& range, size_t new_size, bool may_move) = 0;
};

/// For good. `mappings` is never destroyed.
void defer_to(ProgramMappings& mappings);

}  // namespace memx::guard
