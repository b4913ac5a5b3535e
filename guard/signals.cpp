// Where memx pages with SIGSEGV, its handler stays in front and no thread blocks that signal.
#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <csignal>

#include "core/sys/segv.h"
#include "core/sys/signal_masks.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

/// A copy of a mask that leaves SIGSEGV open.
class OpenMask {
 public:
  explicit OpenMask(const sigset_t* mask) : given_(mask != nullptr) {
    if (!given_) return;
    copy_ = *mask;
    sigdelset(&copy_, SIGSEGV);
  }
  const sigset_t* get() const { return given_ ? &copy_ : nullptr; }

 private:
  bool given_;
  sigset_t copy_{};
};

/// Tells apart the wrappers of two names that do the same.
enum Name { kFirst, kSecond };

/// sigprocmask and pthread_sigmask.
template <Name kName>
int guarded_mask(int how, const sigset_t* mask, sigset_t* previous) {
  const OpenMask open(mask);
  if (how == SIG_UNBLOCK && mask != nullptr && sigismember(mask, SIGSEGV) == 1) {
    sys::note_faults_unblocked();
  }
  return pass_on<guarded_mask<kName>>(how, how == SIG_UNBLOCK ? mask : open.get(), previous);
}

/// For the calls whose last argument is a mask.
template <class... First>
struct EndsInMask {
  static int call(First... first, const sigset_t* mask) {
    return pass_on<call>(first..., OpenMask(mask).get());
  }
};

int checked_ppoll(pollfd* watched, nfds_t count, const timespec* timeout, const sigset_t* mask,
                  size_t room) {
  return pass_on<checked_ppoll>(watched, count, timeout, OpenMask(mask).get(), room);
}

int guarded_sigaction(int number, const struct sigaction* action, struct sigaction* previous) {
  struct sigaction wanted{};
  if (action != nullptr) wanted = *action;
  if (number != SIGSEGV || is_unhooked_child()) {
    sigdelset(&wanted.sa_mask, SIGSEGV);
    return pass_on<guarded_sigaction>(number, action != nullptr ? &wanted : nullptr, previous);
  }
  const struct sigaction before = sys::exchange_fault_action(action != nullptr ? &wanted : nullptr);
  if (previous != nullptr) *previous = before;
  return 0;
}

/// sigblock and sigsetmask.
template <Name kName>
int guarded_short_mask(int mask) {
  return pass_on<guarded_short_mask<kName>>(mask & ~(1 << (SIGSEGV - 1)));
}

int guarded_sighold(int number) { return number == SIGSEGV ? 0 : pass_on<guarded_sighold>(number); }

/// setcontext; with a place to save the present one, swapcontext.
template <class... Saved>
struct Switch {
  static int call(Saved... saved, ucontext_t* next) {
    if (next != nullptr && sigismember(&next->uc_sigmask, SIGSEGV) == 1) {
      sigdelset(&next->uc_sigmask, SIGSEGV);
    }
    return pass_on<call>(saved..., next);
  }
};

// glibc runs a timer's function on a thread that it starts with every signal blocked. The function
// gets only the program's own value, so each needs a forerunner of its own.
using TimerFunction = void (*)(sigval);
constinit std::array<std::atomic<TimerFunction>, 32> timer_functions{};

template <size_t... kIndex>
constexpr auto forerunners_for(std::index_sequence<kIndex...> /*indices*/) {
  return std::array<TimerFunction, sizeof...(kIndex)>{[](sigval value) {
    sys::unblock_faults();
    timer_functions[kIndex].load()(value);
  }...};
}

int guarded_timer_create(clockid_t clock, sigevent* event, timer_t* timer) {
  static constexpr auto kForerunners =
      forerunners_for(std::make_index_sequence<timer_functions.size()>());
  if (event == nullptr || event->sigev_notify != SIGEV_THREAD) {
    return pass_on<guarded_timer_create>(clock, event, timer);
  }
  sigevent own = *event;
  for (size_t index = 0; index < timer_functions.size(); ++index) {
    TimerFunction there = nullptr;
    if (timer_functions[index].compare_exchange_strong(there, event->sigev_notify_function) ||
        there == event->sigev_notify_function) {
      own.sigev_notify_function = kForerunners[index];
      break;
    }
  }
  return pass_on<guarded_timer_create>(clock, &own, timer);
}

constexpr unsigned kBsd = SA_RESTART;
constexpr unsigned kSystemV = SA_RESETHAND | SA_NODEFER;

template <unsigned kFlags, Name kName>
sighandler_t guarded_signal(int number, sighandler_t handler) {
  if (number != SIGSEGV || handler == SIG_ERR || is_unhooked_child()) {
    return pass_on<guarded_signal<kFlags, kName>>(number, handler);
  }
  struct sigaction wanted{};
  wanted.sa_handler = handler;
  wanted.sa_flags = static_cast<int>(kFlags);
  return sys::exchange_fault_action(&wanted).sa_handler;
}

}  // namespace

Hooks signal_hooks() {
  return {
      hook<guarded_sigaction>("sigaction"),
      hook<guarded_signal<kBsd, kFirst>>("signal"),
      hook<guarded_signal<kBsd, kSecond>>("bsd_signal"),
      hook<guarded_signal<kSystemV, kFirst>>("sysv_signal"),
      // What signal() becomes in strict ISO C.
      hook<guarded_signal<kSystemV, kSecond>>("__sysv_signal"),
      hook<guarded_mask<kFirst>>("sigprocmask"),
      hook<guarded_mask<kSecond>>("pthread_sigmask"),
      hook<guarded_short_mask<kFirst>>("sigblock"),
      hook<guarded_short_mask<kSecond>>("sigsetmask"),
      hook<guarded_sighold>("sighold"),
      hook<Switch<>::call>("setcontext"),
      hook<Switch<ucontext_t*>::call>("swapcontext"),
      hook<guarded_timer_create>("timer_create"),
      hook<EndsInMask<pthread_attr_t*>::call>("pthread_attr_setsigmask_np"),
      hook<EndsInMask<>::call>("sigsuspend"),
      hook<EndsInMask<pollfd*, nfds_t, const timespec*>::call>("ppoll"),
      hook<checked_ppoll>("__ppoll_chk"),
      hook<EndsInMask<int, fd_set*, fd_set*, fd_set*, const timespec*>::call>("pselect"),
      hook<EndsInMask<int, epoll_event*, int, int>::call>("epoll_pwait"),
      hook<EndsInMask<int, epoll_event*, int, const timespec*>::call>("epoll_pwait2"),
  };
}

void unblock_faults_in_handlers() {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    if (number == SIGSEGV || ::sigaction(number, nullptr, &action) != 0) continue;
    if (sigismember(&action.sa_mask, SIGSEGV) != 1) continue;
    sigdelset(&action.sa_mask, SIGSEGV);
    ::sigaction(number, &action, nullptr);
  }
}

}  // namespace memx::guard
