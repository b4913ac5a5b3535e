// What the user has chosen to see, and how keys change that. Nothing here has side effects.
#pragma once

#include "tools/memx-top/table.h"

namespace memx::top {

struct Size {
  int width = 0;
  int height = 0;
};

enum class Key {
  kNone,
  kQuit,
  kUp,
  kDown,
  kPageUp,
  kPageDown,
  kFirst,
  kLast,
  kEnter,
  kBack,
  kNextSort,
  kPreviousSort,
  kReverse,
  kHelp,
};

struct View {
  enum class Page { kProcesses, kAreas, kHelp };

  Page page = Page::kProcesses;
  Order order;
  /// The first process is selected while this one is not there.
  int pid = 0;
  /// Lines that are above the screen, on the pages that scroll.
  int scroll = 0;

  size_t selected_in(const std::vector<const Process*>& rows) const;
};

View after_key(View view, Key key, const Sample& sample, Size size);

}  // namespace memx::top
