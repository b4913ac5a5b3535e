// Surviving SIGBUS, as a program does that handles it.
#pragma once

#include <csetjmp>
#include <csignal>

namespace memx::test {

/// Runs `access`, which must need no destructors. Returns the address for which this thread got
/// SIGBUS meanwhile, or null. A SIGBUS at any other time ends the process.
template <class Access>
const void* bus_error_in(Access access) {
  static thread_local sigjmp_buf way_out;
  static thread_local const void* volatile address;
  struct sigaction ours{};
  struct sigaction by_default{};
  ours.sa_flags = SA_SIGINFO;
  ours.sa_sigaction = [](int, siginfo_t* info, void*) {
    address = info->si_addr;
    siglongjmp(way_out, 1);  // NOLINT(cert-err52-cpp)
  };
  by_default.sa_handler = SIG_DFL;
  address = nullptr;
  ::sigaction(SIGBUS, &ours, nullptr);
  if (sigsetjmp(way_out, 1) == 0) access();  // NOLINT(cert-err52-cpp)
  ::sigaction(SIGBUS, &by_default, nullptr);
  return address;
}

}  // namespace memx::test
