#include "core/must_finish.h"

#include <exception>

#include "core/log.h"

namespace memx {
namespace {

constinit thread_local bool is_in_force = false;

[[noreturn]] void give_up() {
  die("the system allocator is out of memory, in work that cannot be left half done; raise the "
      "process's limits (ulimit -v and -d, vm.max_map_count), or lower MEMX_BUDGET");
}

}  // namespace

MustFinish::MustFinish() : outer_(set_in_force(true)), exceptions_(std::uncaught_exceptions()) {}

MustFinish::~MustFinish() {
  if (std::uncaught_exceptions() > exceptions_) give_up();
  set_in_force(outer_);
}

bool MustFinish::set_in_force(bool in_force) { return std::exchange(is_in_force, in_force); }

bool MustFinish::wait_for_memory(sys::Patience& patience) {
  if (is_in_force && !patience.wait()) give_up();
  return is_in_force;
}

}  // namespace memx
