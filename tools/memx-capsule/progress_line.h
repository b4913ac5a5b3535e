#pragma once

#include <chrono>
#include <string>

namespace memx::tool {

/// "850 ms", "12.3 s", "4 min 05 s", "1 h 20 min".
std::string format_duration(double seconds);

/// A line on standard error that is drawn over and over, if that is a terminal. Not thread-safe.
class ProgressLine {
 public:
  ProgressLine();

  /// In bytes. Draws at the start of a stage, and then ten times a second at most.
  void show(std::string_view stage, uint64_t done, uint64_t total);
  void erase();

 private:
  using Clock = std::chrono::steady_clock;

  void draw(std::string text);

  const bool on_terminal_;
  std::string stage_;
  /// The latest report of the stage before, which is when this one began.
  Clock::time_point stage_start_;
  Clock::time_point last_report_ = Clock::now();
  Clock::time_point next_draw_;
  size_t drawn_width_ = 0;
};

}  // namespace memx::tool
