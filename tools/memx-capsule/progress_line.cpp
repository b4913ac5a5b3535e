#include "tools/memx-capsule/progress_line.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "core/units.h"

namespace memx::tool {
namespace {

// A job in the background would draw over the shell's prompt.
bool in_background() {
  const pid_t foreground = ::tcgetpgrp(STDERR_FILENO);
  return foreground > 0 && foreground != ::getpgrp();
}

// A line that wraps cannot be drawn over, and some terminals wrap at the last column.
size_t usable_columns() {
  winsize size{};
  return (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

}  // namespace

std::string format_duration(double seconds) {
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1000);
  if (seconds < 59.95) return fmt::format("{:.1f} s", seconds);
  const long long whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

ProgressLine::ProgressLine() : on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressLine::show(std::string_view stage, uint64_t done, uint64_t total) {
  if (!on_terminal_ || done == 0) return;
  const Clock::time_point now = Clock::now();
  const Clock::time_point previous = std::exchange(last_report_, now);
  if (stage != stage_) {
    stage_ = stage;
    stage_start_ = previous;
  } else if (now < next_draw_) {
    return;
  }
  next_draw_ = now + std::chrono::milliseconds(100);

  const double seconds = std::max(std::chrono::duration<double>(now - stage_start_).count(), 1e-6);
  const double rate = static_cast<double>(done) / seconds;
  const double left = std::ceil(static_cast<double>(left_after(total, done)) / rate);
  draw(fmt::format("{} {:3}% of {}, {}/s, {} left", stage, 100 * done / std::max(total, done),
                   format_size(total), format_size(static_cast<uint64_t>(rate)),
                   left < 60 ? fmt::format("{:.0f} s", left) : format_duration(left)));
}

void ProgressLine::erase() {
  if (drawn_width_ > 0) draw("");
}

void ProgressLine::draw(std::string text) {
  if (in_background()) return;
  const size_t columns = usable_columns();
  const size_t width = std::min(text.size(), columns);
  // Spaces cover the last line on any terminal, which escape sequences would not.
  text.resize(std::clamp(std::exchange(drawn_width_, width), width, columns), ' ');
  std::fprintf(stderr, width == 0 ? "\r%s\r" : "\r%s", text.c_str());
}

}  // namespace memx::tool
