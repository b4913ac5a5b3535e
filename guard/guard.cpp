#include "guard/guard.h"

#include <pthread.h>

#include <mutex>

#include "core/sys/signal_masks.h"
#include "core/sys/thread.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

constinit std::atomic<pid_t> own_process = 0;
constinit std::atomic<bool> kernel_is_served = false;
constinit std::atomic<bool> installed = false;

void note_process() { own_process = sys::process_id(); }

const int fork_hook_error = ::pthread_atfork(nullptr, nullptr, note_process);

}  // namespace

bool is_unhooked_child() { return sys::process_id() != own_process; }

bool pager_serves_the_kernel() { return kernel_is_served; }

int refuse(int error) {
  errno = error;
  return -1;
}

Status install(const Pager& pager, FindPager find_pager) {
  // A forked child has a back end of its own, and may have given up privileges.
  kernel_is_served = pager.serves_the_kernel();
  if (installed) return {};
  if (fork_hook_error != 0) return system_failure(fork_hook_error, "register a fork hook");
  note_process();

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
    unblock_faults_in_handlers();
    sys::unblock_faults_everywhere();
  }
  installed = true;
  return {};
}

}  // namespace memx::guard
