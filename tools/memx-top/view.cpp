#include "tools/memx-top/view.h"

#include <algorithm>

#include "tools/memx-top/screen.h"

namespace memx::top {
namespace {

/// Where a key takes a position that goes from 0 to `last`.
int moved(int position, Key key, int last, int page) {
  position = std::min(position, last);
  if (key == Key::kUp || key == Key::kDown) position += key == Key::kUp ? -1 : 1;
  if (key == Key::kPageUp || key == Key::kPageDown) position += key == Key::kPageUp ? -page : page;
  if (key == Key::kFirst || key == Key::kLast) position = key == Key::kFirst ? 0 : last;
  return std::clamp(position, 0, last);
}

}  // namespace

size_t View::selected_in(const std::vector<const Process*>& rows) const {
  const auto found = std::ranges::find(rows, pid, &Process::pid);
  return found == rows.end() ? 0 : found - rows.begin();
}

View after_key(View view, Key key, const Sample& sample, Size size) {
  using Page = View::Page;
  const auto turn_to = [&](Page page) {
    view.page = view.page == page ? Page::kProcesses : page;
    view.scroll = 0;
  };
  const int page = std::max(size.height / 2, 1);
  if (key == Key::kHelp) turn_to(Page::kHelp);
  if (view.page != Page::kProcesses) {
    view.scroll = moved(view.scroll, key, most_scroll(sample, view, size), page);
    if (key == Key::kBack || key == Key::kEnter) turn_to(Page::kProcesses);
    return view;
  }

  // Only a key chooses a process. The order of the first sample may be from figures that are stale.
  if (key == Key::kNone) return view;
  const std::vector<const Process*> rows = sorted(sample.processes, view.order);
  if (!rows.empty()) {
    const int last = static_cast<int>(rows.size()) - 1;
    view.pid = rows[moved(static_cast<int>(view.selected_in(rows)), key, last, page)]->pid;
    if (key == Key::kEnter) turn_to(Page::kAreas);
  }
  if (key == Key::kReverse) view.order.reversed = !view.order.reversed;
  if (key == Key::kNextSort || key == Key::kPreviousSort) {
    view.order = {next_column(view.order.column, key == Key::kNextSort, size.width), false};
  }
  return view;
}

}  // namespace memx::top
