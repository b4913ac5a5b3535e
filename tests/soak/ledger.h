// What the soak's threads have done and are doing, in memory that forked children share.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <chrono>
#include <string_view>

namespace memx::soak {

using Clock = std::chrono::steady_clock;

inline constexpr size_t kWorkers = 6;
/// The first process, a child and a grandchild. Each has one child at a time.
inline constexpr size_t kGenerations = 3;
inline constexpr size_t kMostOperations = 32;

/// What one thread is doing, for the watchdog. Thread-safe.
class Pulse {
 public:
  /// `activity` is a literal, so it has the same address in every process.
  void begin(const char* activity);
  /// The thread waits for others, which have their own pulses.
  void rest() { activity_ = nullptr; }

 private:
  friend class Ledger;

  std::atomic<const char*> activity_;
  std::atomic<Clock::time_point> since_;
  std::atomic<pid_t> process_;
};

/// Thread-safe, also between processes.
class Ledger {
 public:
  /// The first call must come before any fork.
  static Ledger& get();

  /// Thread number kWorkers is the one that started the others.
  Pulse& pulse(size_t generation, size_t thread) { return pulses_.at(generation).at(thread); }

  /// Starts a thread that aborts, saying what everyone was doing, when an activity never ends.
  void watch_for_hangs();

  /// Each prints the message, and makes all threads stop.
  void report_mismatch(std::string_view message);
  void report_error(std::string_view message);
  bool failed() const { return mismatches + errors > 0; }

  std::array<std::atomic<uint64_t>, kMostOperations> operations;
  std::array<std::atomic<uint64_t>, kGenerations> processes;
  std::atomic<uint64_t> compared_bytes;
  std::atomic<uint64_t> mismatches;
  std::atomic<uint64_t> errors;

 private:
  bool is_hung() const;
  void describe_threads() const;

  std::array<std::array<Pulse, kWorkers + 1>, kGenerations> pulses_;
};

}  // namespace memx::soak
