// Work that goes on after the call that started it.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

namespace memx::gpu {

/// Repeats a step on a thread of its own, which exists only while there is work, and which fork()
/// and exit() wait for. Its owner's mutex guards it: every call and every step is made with that
/// held.
class Errand {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// Returns whether to go on. It may let go of the mutex meanwhile.
  using Step = std::function<bool(Lock&)>;

  explicit Errand(const char* thread_name) : name_(thread_name) {}
  Errand(const Errand&) = delete;

  bool running() const { return running_; }
  /// Does nothing if it is running or being stopped, or if there is no thread to be had.
  void start(std::mutex& mutex, Step step);
  /// Lets go of the mutex until the present step has ended. Needed before destruction.
  void stop(Lock& lock);

 private:
  const char* name_;
  bool running_ = false;
  size_t stoppers_ = 0;
  std::condition_variable ended_;
};

}  // namespace memx::gpu
