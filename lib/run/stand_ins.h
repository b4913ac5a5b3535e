// Descriptors of files that lie in capsules.
#pragma once

#include "lib/run/capsule_tree.h"

namespace memx::run {

/// A stand-in is an empty file in memory, so the kernel keeps its position and follows it through
/// dup, fork and exec. It is open for neither reading nor writing, and has no permissions: a call
/// that memx does not see fails, and never gives wrong bytes. Its name says what it stands for,
/// which any process can look up.
///
/// Thread-safe inside a NoFork.
class StandIns {
 public:
  explicit StandIns(Capsules& capsules) : capsules_(capsules) {}

  /// A descriptor for the program, which exec closes.
  Result<int> open(const Entry& file);
  /// Nothing if it is no stand-in.
  Result<std::optional<Entry>> find(int fd);

 private:
  /// Numbers of files in memory come round again, but not with the same time.
  using Key = std::tuple<ino_t, time_t, long>;
  static Key key_of(const struct stat& facts);

  /// Needs the mutex.
  void remember(const struct stat& facts, const Entry& file);

  Capsules& capsules_;
  std::mutex mutex_;
  /// They keep their capsules open, even if those are replaced.
  std::map<Key, Entry> known_;
};

}  // namespace memx::run
