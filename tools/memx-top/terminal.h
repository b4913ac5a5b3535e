// The terminal, through ncurses.
#pragma once

#include <chrono>
#include <memory>

#include "tools/memx-top/line.h"
#include "tools/memx-top/view.h"

struct screen;

namespace memx::top {

/// Has the terminal while it lives, and gives it back as it was, also if a signal ends or suspends
/// the program. There is one at a time, for one thread.
class Terminal {
 public:
  /// Null unless standard input and output are a terminal that can move its cursor.
  static std::unique_ptr<Terminal> open();
  Terminal(const Terminal&) = delete;
  ~Terminal();

  Size size() const;
  void show(const Lines& lines) const;
  /// Key::kNone after `patience` or a change of size, and Key::kQuit if the terminal is gone.
  Key wait_for_key(std::chrono::milliseconds patience) const;

 private:
  Terminal(screen* session, bool colored) : session_(session), colored_(colored) {}

  screen* const session_;
  const bool colored_;
};

}  // namespace memx::top
