// A process's membership of a commons.
#pragma once

#include "core/sys/memory_file.h"

namespace memx::commons {

/// A seat is its owner's for as long as that has the lock on it. One that is marked as taken and
/// has no lock shows that a process has ended without tidying up. Not thread-safe.
class Seat {
 public:
  /// `file` has no seat yet, and is the one to pass to every other call.
  static Result<Seat> take(const sys::MemoryFile& file);
  void leave(const sys::MemoryFile& file);

  /// Room in the seat's log. `size` is whole blocks.
  Result<uint64_t> append(const sys::MemoryFile& file, uint64_t size);
  /// The rest of the log's last huge page, which the next chunk would begin in.
  uint64_t tail() const { return round_up(record_.cursor, kFrameSize) - record_.cursor; }
  void free_tail(const sys::MemoryFile& file);

  /// Tells the others how many bytes this process holds.
  void report(const sys::MemoryFile& file, uint64_t held);
  /// The sum of those reports.
  static uint64_t held_by_all(const sys::MemoryFile& file);
  static bool has_company(const sys::MemoryFile& file);

  /// Frees the seats of the dead, each once `sweep` has freed what only they held.
  void bury_dead(const sys::MemoryFile& file, const std::function<void()>& sweep);

 private:
  struct Record {
    uint64_t taken;
    uint64_t held;
    /// The end of the log. It only grows, whoever has the seat.
    uint64_t cursor;
  };

  explicit Seat(size_t number) : number_(number) {}
  static std::vector<Record> read_all(const sys::MemoryFile& file);
  /// For the holder of the lock.
  static Result<Seat> read(const sys::MemoryFile& file, size_t number);
  Status write(const sys::MemoryFile& file) const;
  uint64_t log_offset() const;

  size_t number_;
  Record record_{};
  /// Its last owner died.
  bool owes_sweep_ = false;
};

}  // namespace memx::commons
