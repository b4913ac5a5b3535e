#include "gpu/feed/errand.h"

#include "core/fork_lock.h"
#include "core/sys/thread.h"

namespace memx::gpu {

void Errand::start(std::mutex& mutex, Step step) {
  if (running_ || stoppers_ > 0) return;
  if (thread_.joinable()) thread_.join();
  Result<std::thread> started = sys::start_thread(
      name_, [this, &mutex, step = std::move(step), no_fork = std::make_shared<NoFork::Loan>()] {
        Lock lock(mutex);
        while (stoppers_ == 0 && step(lock)) {
        }
        running_ = false;
        ended_.notify_all();
      });
  if (!started.ok()) return;
  thread_ = *std::move(started);
  running_ = true;
}

void Errand::stop(Lock& lock) {
  ++stoppers_;
  ended_.wait(lock, [&] { return !running_; });
  --stoppers_;
  if (thread_.joinable()) thread_.join();
}

}  // namespace memx::gpu
