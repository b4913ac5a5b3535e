#include "guard/guard.h"

#include <pthread.h>

#include <mutex>

#include "core/sys/segv.h"
#include "core/sys/signal_masks.h"
#include "core/sys/thread.h"
#include "guard/descriptors.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

constinit std::atomic<pid_t> own_process = 0;
constinit std::atomic<bool> kernel_is_served = false;
constinit std::atomic<bool> installed = false, guards_descriptors = false;

// The child's userfaultfd is its own, and has only the rights that its parent had left. Bouncing is
// right with any.
void note_fork() {
  own_process = sys::process_id();
  kernel_is_served = false;
}

const int fork_hook_error = ::pthread_atfork(nullptr, nullptr, note_fork);

}  // namespace

bool is_unhooked_child() { return sys::process_id() != own_process; }

bool pager_serves_the_kernel() { return kernel_is_served; }

int refuse(int error) {
  errno = error;
  return -1;
}

Status install_for_descriptors() {
  if (installed || guards_descriptors) return {};
  if (fork_hook_error != 0) return system_failure(fork_hook_error, "register a fork hook");
  own_process = sys::process_id();
  MEMX_TRY(rebind(descriptor_hooks()));
  guards_descriptors = true;
  return {};
}

Status install(const Pager& pager, FindPager find_pager) {
  kernel_is_served = pager.serves_the_kernel();
  if (installed) return {};
  if (fork_hook_error != 0) return system_failure(fork_hook_error, "register a fork hook");
  own_process = sys::process_id();

  Hooks hooks;
  for (const Hooks& group :
       {descriptor_hooks(), file_hooks(), socket_hooks(), memory_hooks(find_pager),
        pager.uses_signals() ? signal_hooks() : Hooks()}) {
    hooks.insert(hooks.end(), group.begin(), group.end());
  }
  MEMX_TRY(rebind(hooks));
  if (pager.uses_signals()) {
    static constinit std::mutex unblocking;
    const std::lock_guard lock(unblocking);
    sys::keep_faults_open_in_handler();
    unblock_faults_in_handlers();
    sys::unblock_faults_everywhere();
  }
  installed = true;
  return {};
}

}  // namespace memx::guard
