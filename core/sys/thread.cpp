#include "core/sys/thread.h"

#include "core/must_finish.h"
#include "core/sys/mapping_limits.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <latch>
#include <memory>
#include <system_error>

namespace memx::sys {

sigset_t block_asynchronous_signals() {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int synchronous : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS})
    sigdelset(&blocked, synchronous);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  return previous;
}

Result<std::thread> start_thread(const char* name, std::function<void()> body) {
  const sigset_t previous = block_asynchronous_signals();
  std::thread thread;
  int error = 0;
  try {
    // Once the addresses are used up, glibc cannot give a thread an arena, and maps a page for each
    // of its allocations. So under `ulimit -v` a thread has its arena before the program goes on.
    const auto has_arena = address_limit() ? std::make_shared<std::latch>(1) : nullptr;
    thread = std::thread([run = std::move(body), has_arena] {
      if (has_arena) {
        void* volatile first = std::malloc(1);
        std::free(first);
        has_arena->count_down();
      }
      // Only an exception that is caught somewhere unwinds, and so reaches this destructor.
      MustFinish::unless_out_of_memory([&] {
        const MustFinish must_finish;
        run();
      });
    });
    pthread_setname_np(thread.native_handle(), name);
    if (has_arena) has_arena->wait();
  } catch (const std::system_error& refusal) {
    error = refusal.code().value();
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error == 0) return thread;
  const Status failure = system_failure(error, fmt::format("cannot start thread {}", name));
  return fail(failure.code(), "{}{}", failure.message(), name_mapping_limits());
}

pid_t process_id() { return ::getpid(); }

pid_t thread_id() { return ::gettid(); }

unsigned allowed_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace memx::sys
