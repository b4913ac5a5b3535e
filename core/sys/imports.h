// The functions that a loaded library calls in other libraries.
#pragma once

#include "core/status.h"

namespace memx::sys {

/// One entry of a library's table of imported functions. The library stays loaded for good.
class Import {
 public:
  /// ENOENT: no library of that name is loaded, or it does not import the function.
  static Result<Import> find(const char* library, const char* function);

  /// What the library calls now, or would bind at its first call.
  void* target() const { return target_; }
  /// Makes the library, and no other, call `replacement` from now on. Other threads may be in it.
  Status redirect(void* replacement) const;

 private:
  Import(const uintptr_t* slot, void* target) : slot_(slot), target_(target) {}

  const uintptr_t* slot_;
  void* target_;
};

}  // namespace memx::sys
