// Where a thread that has got SIGSEGV leaves its fault for the handlers, and sleeps.
#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "core/sys/doorbell.h"
#include "core/sys/userfault.h"

namespace memx {

/// Thread-safe, and takes no locks.
class Mailbox {
 public:
  /// Once, and once more after reset_in_child().
  Status open();
  /// Has a new edge for each fault.
  const sys::Descriptor& descriptor() const { return bell_->descriptor(); }

  /// Returns when the access should be tried again. False in a child that was made without the fork
  /// hooks, where nobody would answer. Async-signal-safe.
  bool post_and_wait(std::byte* address);

  size_t take(std::span<sys::Fault> faults);
  void wake(Bytes range);
  /// Gives the thread SIGBUS, if it is waiting in the range.
  void refuse(Bytes range, pid_t thread);

  /// Forgets the parent's threads, and closes it.
  void reset_in_child();
  /// Sleeps until there is a fault or it has been opened.
  void await_first();
  /// Sends every thread back, and takes no more letters.
  void close();

 private:
  enum State : uint32_t { kFree, kFilling, kPosted, kTaken, kRefused };
  static constexpr uint32_t kStates = 8;

  struct Letter {
    /// The state, plus kStates for each earlier use. Whoever wakes a thread frees its letter, so
    /// none is lost if the thread has left by longjmp.
    std::atomic<uint32_t> word = kFree;
    std::atomic<pid_t> thread = 0;
    std::atomic<std::byte*> address = nullptr;
  };

  static uint32_t with_state(uint32_t word, State state) { return word - word % kStates + state; }
  static uint32_t freed(uint32_t word) { return with_state(word + kStates, kFree); }
  /// Calls `answer(letter, word)` for the threads that wait in the range.
  template <class Answer>
  void for_each_waiting(Bytes range, Answer answer);
  void ring();

  std::array<Letter, 1024> letters_;
  /// No letter from here on has been used.
  std::atomic<size_t> used_ = 0;
  std::atomic<pid_t> process_ = 0;
  std::optional<sys::Doorbell> bell_;
  std::atomic<bool> open_ = false;
  /// What await_first() sleeps on.
  std::atomic<uint32_t> knocked_ = 0;
};

}  // namespace memx
