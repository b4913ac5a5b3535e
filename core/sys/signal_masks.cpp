#include "core/sys/signal_masks.h"

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <set>

#include "core/sys/folder_names.h"
#include "core/text.h"

namespace memx::sys {
namespace {

/// Only a thread can change its own mask, and it may have blocked every signal that it can. This is
/// the one with which glibc spreads setuid(), and so never lets it block.
constexpr int kUnblockable = __SIGRTMIN + 1;

using Handler = void (*)(int, siginfo_t*, void*);
/// The kernel's form: glibc's sigaction() refuses that signal.
struct KernelAction {
  Handler handler;
  uint64_t flags;
  void* restorer;
  uint64_t mask;
};
constinit KernelAction glibcs_action{};

// It also runs on ThreadSanitizer's own thread, where instrumented code crashes.
[[gnu::no_sanitize_thread]] void on_unblockable(int number, siginfo_t* info, void* context) {
  if (info->si_code != SI_QUEUE) return glibcs_action.handler(number, info, context);
  sigdelset(&static_cast<ucontext_t*>(context)->uc_sigmask, SIGSEGV);
}

// glibc installs its handler with the first thread, so it is there if another thread is.
bool share_unblockable() {
  KernelAction action{};
  ::syscall(SYS_rt_sigaction, kUnblockable, nullptr, &action, sizeof action.mask);
  if (action.handler == on_unblockable) return true;
  if ((action.flags & SA_SIGINFO) == 0) return false;
  glibcs_action = action;
  action.handler = on_unblockable;
  return ::syscall(SYS_rt_sigaction, kUnblockable, &action, nullptr, sizeof action.mask) == 0;
}

void ask_to_unblock(pid_t thread) {
  siginfo_t info{};
  info.si_signo = kUnblockable;
  info.si_code = SI_QUEUE;
  ::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), thread, kUnblockable, &info);
}

uint64_t mask_after(std::string_view key, std::string_view status) {
  uint64_t signals = 0;
  if (const size_t place = status.find(key); place != std::string_view::npos) {
    std::from_chars(&status[place] + key.size(), status.data() + status.size(), signals, 16);
  }
  return signals;
}

}  // namespace

std::optional<ThreadSignals> ThreadSignals::of(pid_t thread) {
  const Result<std::string> status = text::read(fmt::format("/proc/self/task/{}/status", thread));
  if (!status.ok()) return std::nullopt;
  return ThreadSignals{mask_after("\nSigPnd:\t", *status), mask_after("\nSigBlk:\t", *status)};
}

void unblock_faults() {
  sigset_t faults;
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  ::pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
}

void unblock_faults_everywhere() {
  unblock_faults();
  std::set<pid_t> asked;
  // A thread may have passed its mask on to a new one before it was asked.
  for (bool again = true; std::exchange(again, false);) {
    const Result<std::vector<std::string>> names = names_in_folder("/proc/self/task");
    if (!names.ok()) return;
    for (const std::string& name : *names) {
      const auto thread = static_cast<pid_t>(text::number(name).value_or(0));
      const std::optional<ThreadSignals> signals = ThreadSignals::of(thread);
      if (!signals || !signals->is_blocked(SIGSEGV) || !asked.insert(thread).second) continue;
      if (!share_unblockable()) return;
      ask_to_unblock(thread);
      // Threads that block even this are glibc's own, or still being made.
      again = again || !signals->is_blocked(kUnblockable);
    }
  }
}

}  // namespace memx::sys
