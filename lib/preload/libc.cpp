#include "lib/preload/libc.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

namespace memx::preload {
namespace {

constinit Libc the_libc{};
constinit std::atomic<bool> found = false;
constinit pthread_once_t finding = PTHREAD_ONCE_INIT;

void find_all() {
#define MEMX_FIND(name) \
  the_libc.name = reinterpret_cast<decltype(Libc::name)>(::dlsym(RTLD_NEXT, #name));
  MEMX_FOR_EACH_LIBC_CALL(MEMX_FIND)
#undef MEMX_FIND
  found.store(true, std::memory_order_release);
}

// Before any signal handler can be the first to ask.
[[gnu::constructor]] void find_early() { libc(); }

}  // namespace

const Libc& libc() {
  // Other libraries' constructors may run before ours.
  if (!found.load(std::memory_order_acquire)) ::pthread_once(&finding, find_all);
  return the_libc;
}

}  // namespace memx::preload
