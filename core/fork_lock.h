// Keeps fork() from copying memx in the middle of something.
#pragma once

namespace memx {

/// While one lives on another thread, fork() waits, so a child finds free every lock that is only
/// taken inside one. Each exported call has one. They nest. Its owner may touch managed memory, but
/// must not wait for a thread that has yet to make its own.
class NoFork {
 public:
  /// Made inside a NoFork, for a thread that outlasts the call. fork() waits for it too.
  class Loan {
   public:
    Loan();
    Loan(const Loan&) = delete;
    ~Loan();
  };

  NoFork();
  /// Never waits, so the owner of another NoFork may wait for this thread.
  explicit NoFork(const Loan&);
  NoFork(const NoFork&) = delete;
  ~NoFork();

  /// For pthread_atfork: waits for those of other threads, and makes new ones wait until reopen().
  /// The caller keeps other forks out meanwhile.
  static void close();
  static void reopen();
};

}  // namespace memx
