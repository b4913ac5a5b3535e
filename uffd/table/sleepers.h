// The threads that wait for one thing, so that news of it wakes no others.
#pragma once

#include <chrono>
#include <condition_variable>
#include <optional>
#include <utility>

namespace memx {

/// A condition variable that takes one word, so that every frame can have its own. All calls need
/// the mutex that the sleepers give up.
class Sleepers {
 public:
  Sleepers() = default;
  Sleepers(const Sleepers&) = delete;

  /// Until wake_all(), or for the `longest` time.
  void sleep(std::unique_lock<std::mutex>& held, std::optional<std::chrono::nanoseconds> longest);
  void wake_all() {
    while (first_ != nullptr) {
      Sleeper& sleeper = *first_;
      sleeper.leave();
      sleeper.woken.notify_one();
    }
  }

  bool any() const { return first_ != nullptr; }
  /// In a forked child, which does not have them.
  void forget() { first_ = nullptr; }

 private:
  /// On the stack of its thread.
  struct Sleeper {
    void leave() {
      if (next != nullptr) next->link = link;
      *std::exchange(link, nullptr) = next;
    }

    Sleeper* next = nullptr;
    /// What points here; null once it has left.
    Sleeper** link = nullptr;
    std::condition_variable woken;
  };

  Sleeper* first_ = nullptr;
};

}  // namespace memx
