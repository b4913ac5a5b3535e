// The library's own calls of operator new, which the linker sends here (--wrap). The rest of the
// process keeps its own. The wheel's C++ library is private, so there new always goes to malloc.
#include <cstddef>
#include <new>

#include "core/must_finish.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the C++ ABI choose these names.
extern "C" {

void* __real__Znwm(size_t size);
void* __real__ZnwmSt11align_val_t(size_t size, std::align_val_t alignment);

void* __wrap__Znwm(size_t size) {
  return memx::MustFinish::retrying([=] { return __real__Znwm(size); });
}

void* __wrap__ZnwmSt11align_val_t(size_t size, std::align_val_t alignment) {
  return memx::MustFinish::retrying([=] { return __real__ZnwmSt11align_val_t(size, alignment); });
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
