#include "gpu/feed/errand.h"

#include <atomic>
#include <cstdlib>

#include "core/fork_lock.h"
#include "core/sys/thread.h"

namespace memx::gpu {
namespace {

using namespace std::chrono_literals;

constinit std::atomic<bool> exiting = false;
constinit std::atomic<size_t> under_way = 0;

/// Owners need not be destroyed before exit, but the driver and its pinned memory go then.
void end_all() {
  exiting = true;
  // Not for ever: the exiting thread may hold an owner's mutex, if a signal has interrupted it.
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (under_way > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace

void Errand::start(std::mutex& mutex, Step step) {
  // After the driver has registered its own handlers, and so it runs before them.
  static const int hook_error = std::atexit(end_all);
  if (running_ || stoppers_ > 0 || hook_error != 0) return;
  Result<std::thread> started = sys::start_thread(
      name_, [this, &mutex, step = std::move(step), loan = std::make_shared<NoFork::Loan>()] {
        const NoFork no_fork(*loan);
        ++under_way;
        Lock lock(mutex);
        while (stoppers_ == 0 && !exiting && step(lock)) {
        }
        running_ = false;
        ended_.notify_all();
        --under_way;
      });
  if (!started.ok()) return;
  // Once it has let go of the mutex it touches nothing of ours.
  started->detach();
  running_ = true;
}

void Errand::stop(Lock& lock) {
  ++stoppers_;
  ended_.wait(lock, [&] { return !running_; });
  --stoppers_;
}

}  // namespace memx::gpu
