// memx's file descriptors. They share a table with the program's, which may close or replace any
// number at any time. So they are listed for the guard, can change their numbers, and carry a mark
// that is checked before each use.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <functional>
#include <utility>

namespace memx::sys {

/// While one lives, no number that a Descriptor has given out passes to the program, whose dup2()
/// waits meanwhile. So it must not last through an endless wait. Async-signal-safe.
class NumberPin {
 public:
  NumberPin();
  NumberPin(const NumberPin&) = delete;
  ~NumberPin();

 private:
  unsigned era_;
};

/// Owns a file descriptor, which never has the number of a standard stream. Thread-safe.
class Descriptor {
 public:
  /// Good until the end of the expression that asked for it.
  class Number {
   public:
    operator int() const { return value_; }

   private:
    friend class Descriptor;
    Number(const Descriptor& descriptor, bool checked);

    NumberPin pin_;
    int value_;
  };

  // After a failure these give one that is not valid, and errno has the cause.
  /// Adds O_CLOEXEC.
  static Descriptor open(const char* path, int flags, mode_t mode = 0);
  /// Takes what `create()` returns, before another thread can close it.
  template <class Create>
  static Descriptor from(const Create& create) {
    return adopt(std::cref(create));
  }
  explicit Descriptor(int fd);

  Descriptor() = default;
  Descriptor(Descriptor&& other) noexcept : slot_(std::exchange(other.slot_, kNone)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(slot_, other.slot_);
    return *this;
  }
  ~Descriptor();

  bool valid() const { return slot_ != kNone; }
  /// Ends the process, with the cause, if the program has taken the number behind the guard's back.
  /// Async-signal-safe.
  Number get() const { return {*this, true}; }
  /// Saves a system call, for a request that any other file would refuse. If it fails, check().
  Number unchecked() const { return {*this, false}; }
  /// Keeps errno.
  void check() const { get(); }
  /// For a caller that needs F_SETSIG or a lease, either of which would wipe the mark.
  void drop_mark();

 private:
  static constexpr size_t kNone = SIZE_MAX;
  static Descriptor adopt(const std::function<long()>& create);

  size_t slot_ = kNone;
};

// For the guard. All are async-signal-safe, and not for a child of vfork().

/// False only if the number is surely not memx's. Takes no lock.
bool may_own_number(int fd);
bool owns_number(int fd);
/// Calls `close(from, to)` for each run of numbers that are not memx's, until one fails.
int close_others(unsigned first, unsigned last,
                 const std::function<int(unsigned, unsigned)>& close);
/// Gives up the number if it is memx's, and returns `replace()`; or -1, if there is no other.
int vacate_number(int fd, const std::function<int()>& replace);

}  // namespace memx::sys
