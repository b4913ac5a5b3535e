#include "tools/memx-capsule/interrupts.h"

#include <atomic>
#include <csignal>

namespace memx::tool {
namespace {

std::atomic<int> noted = 0;

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    if (::sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_handler = [](int received) { noted = received; };
    action.sa_flags = SA_RESTART;
    ::sigaction(number, &action, nullptr);
  }
}

Status check_interrupts() {
  return noted == 0 ? Status() : fail(ECANCELED, "interrupted; no file was made or changed");
}

void die_if_interrupted() {
  if (noted == 0) return;
  std::signal(noted, SIG_DFL);
  std::raise(noted);
}

}  // namespace memx::tool
