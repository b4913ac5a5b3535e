#include "core/sys/segv.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "core/sys/reentrant_lock.h"

namespace memx::sys {
namespace {

using Handler = void (*)(int, siginfo_t*, void*);

// A handler that displaces ours usually remembers it and calls it last. Were there only one of
// ours, and that in front again, a fault would go round in a circle. So each layer has its own.
constexpr size_t kLayers = 16;

/// An action that a fault, or the child of a fork, sees whole while another thread changes it.
class SharedAction {
 public:
  struct sigaction load() {
    for (;;) {
      const uint64_t seen = version_;
      const struct sigaction action = copies_[seen % 2];
      // Unlike a load, an addition keeps the copy in front of it.
      if (version_.fetch_add(0) == seen) return action;
    }
  }

  /// By one thread at a time.
  void store(const struct sigaction& action) {
    copies_[(version_ + 1) % 2] = action;
    ++version_;
  }

 private:
  std::array<struct sigaction, 2> copies_{};
  std::atomic<uint64_t> version_ = 0;
};

constinit ReentrantLock installing;
constinit std::atomic<FaultFilter> the_filter = nullptr;
/// What each layer displaced. Written under `installing`, before the layer's handler is installed.
constinit std::array<SharedAction, kLayers> displaced;
/// Guarded by `installing`: the layers that a fault may still reach.
size_t layers_in_use = 0;

// While the program's handler runs, the kernel would block SIGSEGV, and a touch of managed memory
// would be fatal. So another signal is blocked in its place: the mask, unlike a flag, is put right
// by a return or a siglongjmp. It is glibc's signal for cancellation, which no program can block.
constexpr uint64_t kInHandler = uint64_t{1} << (__SIGRTMIN - 1);
constinit std::atomic<bool> stays_open = false;

void change_mark(int how) {
  ::syscall(SYS_rt_sigprocmask, how, &kInHandler, nullptr, sizeof kInHandler);
}

bool came_from_handler(const void* context) {
  uint64_t blocked = 0;
  std::memcpy(&blocked, &static_cast<const ucontext_t*>(context)->uc_sigmask, sizeof blocked);
  return (blocked & kInHandler) != 0;
}

void restore_default(int number) {
  struct sigaction by_default{};
  by_default.sa_handler = SIG_DFL;
  ::sigaction(number, &by_default, nullptr);
}

void reset_handler(SharedAction& shared) {
  const ReentrantLock::Hold hold(installing);
  struct sigaction action = shared.load();
  action.sa_handler = SIG_DFL;
  shared.store(action);
}

void pass_on(SharedAction& next, siginfo_t* info, void* context) {
  const struct sigaction action = next.load();
  const bool was_sent = info->si_code <= 0;
  if (action.sa_handler == SIG_IGN && was_sent) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      (!was_sent && stays_open && came_from_handler(context))) {
    // A real fault comes again, so the core file shows the instruction that made it.
    restore_default(SIGSEGV);
    if (was_sent) ::raise(SIGSEGV);
    return;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) reset_handler(next);
  sigset_t blocked = action.sa_mask;
  if ((action.sa_flags & SA_NODEFER) == 0) sigaddset(&blocked, SIGSEGV);
  if (stays_open && sigismember(&blocked, SIGSEGV) == 1) {
    sigdelset(&blocked, SIGSEGV);
    change_mark(SIG_BLOCK);
  }
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  if ((action.sa_flags & SA_SIGINFO) != 0) return action.sa_sigaction(SIGSEGV, info, context);
  action.sa_handler(SIGSEGV);
}

void on_fault(size_t layer, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool handled = info->si_code > 0 && info->si_code != SI_KERNEL &&
                       the_filter.load()(static_cast<std::byte*>(info->si_addr));
  errno = saved_errno;
  if (!handled) pass_on(displaced[layer], info, context);
}

template <size_t... kLayer>
constexpr std::array<Handler, kLayers> handlers_for(std::index_sequence<kLayer...> /*layers*/) {
  return {[](int, siginfo_t* info, void* context) { on_fault(kLayer, info, context); }...};
}
constexpr std::array<Handler, kLayers> kHandlers =
    handlers_for(std::make_index_sequence<kLayers>());

Status get_in_front() {
  struct sigaction present{};
  if (::sigaction(SIGSEGV, nullptr, &present) != 0) return system_failure(errno, "sigaction");
  size_t layer = std::ranges::find(kHandlers, present.sa_sigaction) - kHandlers.begin();
  if (layer == kLayers) {
    layer = std::min(layers_in_use, kLayers - 1);
    displaced[layer].store(present);
  }
  layers_in_use = layer + 1;
  // NODEFER, since another signal's handler may interrupt the wait and touch managed memory too.
  constexpr int kFlags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  // Who saves and restores a handler with signal() loses its flags.
  if (present.sa_sigaction == kHandlers[layer] && (present.sa_flags & kFlags) == kFlags) return {};
  struct sigaction ours{};
  ours.sa_sigaction = kHandlers[layer];
  ours.sa_flags = kFlags;
  return ::sigaction(SIGSEGV, &ours, nullptr) == 0 ? Status() : system_failure(errno, "sigaction");
}

}  // namespace

Status catch_faults(FaultFilter filter) {
  const ReentrantLock::Hold hold(installing);
  the_filter = filter;
  return get_in_front();
}

void restore_fault_handler() {
  const ReentrantLock::Hold hold(installing);
  // It has worked before, with the same arguments.
  if (the_filter != nullptr) (void)get_in_front();
}

struct sigaction exchange_fault_action(const struct sigaction* action) {
  const ReentrantLock::Hold hold(installing);
  struct sigaction previous{};
  // One of our own handlers, which the program has saved earlier, takes its layer's place again.
  const bool is_ours = action != nullptr && std::ranges::count(kHandlers, action->sa_sigaction) > 0;
  if (the_filter == nullptr || is_ours || !get_in_front().ok()) {
    ::sigaction(SIGSEGV, action, &previous);
    return previous;
  }
  SharedAction& behind = displaced[layers_in_use - 1];
  previous = behind.load();
  if (action != nullptr) behind.store(*action);
  return previous;
}

void keep_faults_open_in_handler() { stays_open = true; }

void note_faults_unblocked() { change_mark(SIG_UNBLOCK); }

void raise_bus_error(std::byte* address) {
  struct sigaction action{};
  sigset_t blocked;
  ::sigaction(SIGBUS, nullptr, &action);
  ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  if (action.sa_handler == SIG_IGN || sigismember(&blocked, SIGBUS) == 1) {
    restore_default(SIGBUS);
    sigdelset(&blocked, SIGBUS);
    ::pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
  }
  siginfo_t info{};
  info.si_signo = SIGBUS;
  info.si_code = BUS_ADRERR;
  info.si_addr = address;
  if (::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), ::gettid(), SIGBUS, &info) != 0) ::raise(SIGBUS);
}

}  // namespace memx::sys
