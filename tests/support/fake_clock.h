#pragma once

#include <condition_variable>
#include <mutex>

#include "core/clock.h"

namespace memx::test {

/// A clock for one thread that sleeps by it, such as the pager's keeper.
class FakeClock final : public Clock {
 public:
  Time now() const override {
    const std::lock_guard lock(mutex_);
    return locked_now();
  }

  /// Nothing can wake the sleeper when the time jumps, so it is told to look again soon.
  std::chrono::milliseconds timeout_until(Time due) override {
    const std::lock_guard lock(mutex_);
    if (due > jumped_to_) {
      caught_up_ = true;
      slept_.notify_all();
    }
    return std::chrono::milliseconds(1);
  }

  /// Returns when the sleeper has done all that was due by then.
  void advance(Duration time) {
    std::unique_lock lock(mutex_);
    offset_ += time;
    jumped_to_ = locked_now();
    caught_up_ = false;
    slept_.wait(lock, [&] { return caught_up_; });
  }

  /// From now on it also goes by itself, that many times as fast as the machine's. Threads that
  /// compete for memory need that.
  void run(int speed = 1) {
    const std::lock_guard lock(mutex_);
    const Time real = Clock::steady().now();
    offset_ += (real - running_since_) * speed_;
    running_since_ = real;
    speed_ = speed;
  }

 private:
  Time locked_now() const {
    return Time(offset_ + (Clock::steady().now() - running_since_) * speed_);
  }

  mutable std::mutex mutex_;
  std::condition_variable slept_;
  /// Far from Time(), which stands for "long ago".
  Duration offset_ = std::chrono::hours(1);
  Time running_since_;
  int speed_ = 0;
  Time jumped_to_;
  bool caught_up_ = false;
};

}  // namespace memx::test
