// Linked into the tests under AddressSanitizer, which does not take its allocator's locks for a
// fork. A child hangs on one that another thread held, as any thread does while it starts or ends.
// So a fork waits until the other threads sleep.
#include "tests/support/quiet_forks.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "core/text.h"

namespace memx::test {
namespace {

bool others_sleep() {
  std::error_code unlisted;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", unlisted)) {
    if (task.path().filename() == std::to_string(::gettid())) continue;
    const Result<std::string> status = text::read(task.path() / "status");
    if (!status.ok() || status->find("(sleeping)") == std::string::npos) return false;
  }
  return true;
}

void wait_for_quiet() {
  using namespace std::chrono_literals;
  if (!forks_wait_for_quiet) return;
  // A test may keep a thread busy on purpose.
  const auto deadline = std::chrono::steady_clock::now() + 2s;
  // Two looks, since a thread may wake one that has been looked at already.
  for (int looks = 0; looks < 2 && std::chrono::steady_clock::now() < deadline;) {
    looks = others_sleep() ? looks + 1 : 0;
    if (looks == 0) std::this_thread::sleep_for(1ms);
  }
}

// The hook that is registered first runs last, when memx has paused its threads.
void register_hook() { ::pthread_atfork(wait_for_quiet, nullptr, nullptr); }
[[gnu::used, gnu::section(".preinit_array")]] void (*before_libraries)() = register_hook;

}  // namespace
}  // namespace memx::test
