#include "core/sys/bus_error.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "core/sys/patience.h"
#include "core/sys/signal_masks.h"

namespace memx::sys {
namespace {

enum class Delivery { kTaken, kBlocked, kNotYet, kUnknown };

bool signal_thread(pid_t thread, int number) {
  return ::syscall(SYS_tgkill, ::getpid(), thread, number) == 0;
}

Delivery delivery_to(pid_t thread) {
  const std::optional<ThreadSignals> signals = ThreadSignals::of(thread);
  if (!signals) return signal_thread(thread, 0) ? Delivery::kUnknown : Delivery::kTaken;
  if (!signals->is_pending(SIGBUS)) return Delivery::kTaken;
  return signals->is_blocked(SIGBUS) ? Delivery::kBlocked : Delivery::kNotYet;
}

bool is_taken(pid_t thread) {
  Delivery delivery = delivery_to(thread);
  for (Patience patience;
       (delivery == Delivery::kNotYet || delivery == Delivery::kUnknown) && patience.wait();) {
    delivery = delivery_to(thread);
  }
  return delivery == Delivery::kTaken;
}

bool queue_bus_error(pid_t thread, void* address) {
  siginfo_t info{};
  info.si_signo = SIGBUS;
  // Only the thread itself may give one of the kernel's codes.
  info.si_code = SI_QUEUE;
  info.si_addr = address;
  return ::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), thread, SIGBUS, &info) == 0 ||
         signal_thread(thread, SIGBUS);
}

// The pager's threads never block it.
void end_by_bus_error() {
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

}  // namespace

void send_bus_error(pid_t thread) {
  struct sigaction action{};
  ::sigaction(SIGBUS, nullptr, &action);
  if (action.sa_handler != SIG_IGN && (!signal_thread(thread, SIGBUS) || is_taken(thread))) return;
  end_by_bus_error();
}

void interrupt_access(pid_t thread, void* address, const std::function<void()>& fail_its_call) {
  // About a tenth of a second.
  constexpr unsigned kSlow = 20;
  struct sigaction action{};
  ::sigaction(SIGBUS, nullptr, &action);
  if (action.sa_handler == SIG_IGN) return end_by_bus_error();
  if (!queue_bus_error(thread, address)) return;
  Patience patience;
  for (unsigned looks = 0; patience.wait(); ++looks) {
    const Delivery delivery = delivery_to(thread);
    if (delivery == Delivery::kTaken) return;
    if (delivery == Delivery::kUnknown && action.sa_handler != SIG_DFL) return;
    if (delivery == Delivery::kBlocked) break;
    if (looks == kSlow) fail_its_call();
  }
  end_by_bus_error();
}

}  // namespace memx::sys
