// The program closes and replaces descriptors as if memx had none.
#include <sys/syscall.h>

#include <algorithm>
#include <climits>

#include "core/sys/descriptor.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

int guarded_close(int fd) {
  if (sys::may_own_number(fd) && !is_unhooked_child() && sys::owns_number(fd)) return 0;
  return pass_on<guarded_close>(fd);
}

int guarded_close_range(unsigned first, unsigned last, int flags) {
  constexpr int kOnlyAtExec = 4;
  if (first > last || (flags & kOnlyAtExec) != 0 || is_unhooked_child()) {
    return pass_on<guarded_close_range>(first, last, flags);
  }
  const auto close_run = [flags](unsigned from, unsigned to) {
    return pass_on<guarded_close_range>(from, to, flags);
  };
  return sys::close_others(first, last, std::cref(close_run));
}

// Not by close_range(), which may be refused. closefrom() itself then knows another way. Nor by
// close(), at which a thread can be cancelled.
void guarded_closefrom(int first) {
  if (is_unhooked_child()) return pass_on<guarded_closefrom>(first);
  sys::close_others(std::max(first, 0), UINT_MAX, [](unsigned from, unsigned to) {
    if (to == UINT_MAX) pass_on<guarded_closefrom>(static_cast<int>(from));
    for (unsigned fd = from; to != UINT_MAX && fd <= to; ++fd) ::syscall(SYS_close, fd);
    return 0;
  });
}

template <class Replace>
int replace_number(int source, int target, const Replace& replace) {
  if (source == target || is_unhooked_child()) return replace();
  // A copy would have memx's mark, and the program has no such descriptor.
  if (sys::owns_number(source)) return refuse(EBADF);
  return sys::vacate_number(target, std::cref(replace));
}

int guarded_dup2(int source, int target) {
  return replace_number(source, target, [=] { return pass_on<guarded_dup2>(source, target); });
}

int guarded_dup3(int source, int target, int flags) {
  return replace_number(source, target,
                        [=] { return pass_on<guarded_dup3>(source, target, flags); });
}

}  // namespace

Hooks descriptor_hooks() {
  return {hook<guarded_close>("close"), hook<guarded_close_range>("close_range"),
          hook<guarded_closefrom>("closefrom"), hook<guarded_dup2>("dup2"),
          hook<guarded_dup3>("dup3")};
}

}  // namespace memx::guard
