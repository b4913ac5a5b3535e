#include "uffd/transfer/workbench.h"

#include <pthread.h>

#include <optional>

#include "core/must_finish.h"

namespace memx {

Workbench& Workbench::of_this_thread() {
  // A plain pointer, because memx is still called after a thread's destructors have run: from
  // atexit handlers, for one. A workbench made that late is leaked.
  static thread_local Workbench* workbench = nullptr;
  if (workbench != nullptr) return *workbench;

  // Not a thread_local with a destructor: glibc aborts if it has no memory to register that.
  static const std::optional<pthread_key_t> cleaner = [] {
    pthread_key_t key{};
    const auto clean = [](void*) { delete std::exchange(workbench, nullptr); };
    return ::pthread_key_create(&key, clean) == 0 ? std::optional(key) : std::nullopt;
  }();
  // zstd allocates with malloc.
  workbench = MustFinish::retrying([] { return new Workbench; });
  if (cleaner) ::pthread_setspecific(*cleaner, workbench);
  return *workbench;
}

}  // namespace memx
