#include "core/sys/bus_error.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "core/sys/patience.h"
#include "core/sys/signal_masks.h"

namespace memx::sys {
namespace {

enum class Delivery { kTaken, kBlocked, kNotYet };

bool signal_thread(pid_t thread, int number) {
  return ::syscall(SYS_tgkill, ::getpid(), thread, number) == 0;
}

Delivery delivery_to(pid_t thread) {
  const std::optional<ThreadSignals> signals = ThreadSignals::of(thread);
  if (!signals) return signal_thread(thread, 0) ? Delivery::kNotYet : Delivery::kTaken;
  if (!signals->is_pending(SIGBUS)) return Delivery::kTaken;
  return signals->is_blocked(SIGBUS) ? Delivery::kBlocked : Delivery::kNotYet;
}

bool is_taken(pid_t thread) {
  Delivery delivery = delivery_to(thread);
  for (Patience patience; delivery == Delivery::kNotYet && patience.wait();) {
    delivery = delivery_to(thread);
  }
  return delivery == Delivery::kTaken;
}

}  // namespace

void send_bus_error(pid_t thread) {
  struct sigaction action{};
  ::sigaction(SIGBUS, nullptr, &action);
  if (action.sa_handler != SIG_IGN && (!signal_thread(thread, SIGBUS) || is_taken(thread))) return;
  // The pager's threads never block it.
  std::signal(SIGBUS, SIG_DFL);
  std::raise(SIGBUS);
}

}  // namespace memx::sys
