#include "tools/memx-top/screen.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/memx-top/panels.h"

namespace memx::top {
namespace {

using Page = View::Page;

int height_of(const Lines& lines) { return static_cast<int>(lines.size()); }

void append(Lines& lines, const Lines& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

/// Ends with a count of what was left out, if anything was and that is worth a line.
Lines at_most(Lines lines, int height) {
  if (height_of(lines) <= height) return lines;
  const int left_out = height_of(lines) - height + 1;
  lines.resize(height);
  if (height > 3) lines.back() = Line(fmt::format("and {} more lines", left_out), Style::kFaint);
  return lines;
}

Lines notes(const Sample& sample, int width) {
  Lines lines;
  for (const Skipped& skipped : sample.skipped) {
    append(lines, wrap(skipped.note(), Style::kWarning, width));
  }
  if (sample.processes.empty() && sample.skipped.empty()) {
    append(lines, wrap("No process that you may inspect is using memx.", Style::kFaint, width));
  }
  return lines;
}

Line title(const Sample& sample) {
  uint64_t used = 0;
  uint64_t managed = 0;
  for (const Process& process : sample.processes) {
    used += process.figures.totals.proportional_bytes;
    managed += process.figures.totals.managed_bytes;
  }
  const size_t count = sample.processes.size();
  const Line summary(fmt::format("{} process{}, {} of data in {} of memory", count,
                                 count == 1 ? "" : "es", size_text(managed), size_text(used)));
  return Line("memx-top", Style::kStrong).add(" ").add(summary);
}

Line footer(Page page, std::string_view position, int width) {
  Line line;
  const auto offer = [&](std::string_view key, std::string_view action) {
    line.add(key, Style::kStrong).add(" ").add(action, Style::kFaint).add("  ");
  };
  offer("q", "quit");
  if (page != Page::kHelp) offer("?", "help");
  offer(glyph("↑↓", "Up/Down"), page == Page::kProcesses ? "select" : "scroll");
  if (page == Page::kProcesses) {
    offer("Enter", "details");
    offer(glyph("←→", "s"), "sort");
  } else {
    offer("Esc", "back");
  }
  const Line ending(position, Style::kFaint);
  return line.width() + ending.width() > width ? line
                                               : line.pad(width - ending.width()).add(ending);
}

/// A page without its footer: lines that stay, above lines that scroll.
struct Content {
  Lines fixed;
  Lines scrolling = {};
  std::string position = {};

  int most_scroll(int height) const {
    return std::clamp(height_of(fixed) + height_of(scrolling) - height, 0, height_of(scrolling));
  }
};

Content processes_page(const Sample& sample, const View& view, int width, int height) {
  constexpr int kRoomy = 20;
  const Lines gap(height >= kRoomy ? 1 : 0);
  Lines lines;
  if (height >= kRoomy) lines.push_back(title(sample));
  append(lines, at_most(machine_panel(sample.machine, width), (height + 1) / 4));
  append(lines, gap);
  lines.push_back(table_heading(view.order, width));
  Lines below = at_most(notes(sample, width), std::max(height / 5, 1));
  const std::vector<const Process*> rows = sorted(sample.processes, view.order);
  if (rows.empty()) return {lines, notes(sample, width)};

  const int count = static_cast<int>(rows.size());
  const int selected = static_cast<int>(view.selected_in(rows));
  const Process& process = *rows[selected];
  append(below, gap);
  append(below, process_heading(process, sample.machine, width));
  append(below, process_panel(process, true, width));

  // The table gets what the selected process leaves, but always a few rows.
  const int spare = height - height_of(lines) - height_of(below);
  const int shown = std::min(count, std::max({spare, std::min(height / 5, 3), 1}));
  const int first = std::clamp(selected - shown / 2, 0, count - shown);
  for (int row = first; row < first + shown; ++row) {
    lines.push_back(table_row(*rows[row], row == selected, width));
  }
  append(lines, below);
  const auto wanted = static_cast<int>(std::min<size_t>(process.figures.areas.size(), 3));
  if (height - height_of(lines) > wanted) lines.emplace_back();
  append(lines, area_summary(process, width, height - height_of(lines)));
  return {lines, {}, fmt::format("process {} of {}", selected + 1, count)};
}

Content content_of(const Sample& sample, const View& view, Size size) {
  if (view.page == Page::kHelp) return {{}, help_panel(size.width), "memx-top " MEMX_VERSION};
  if (view.page == Page::kProcesses)
    return processes_page(sample, view, size.width, size.height - 1);
  const auto process = std::ranges::find(sample.processes, view.pid, &Process::pid);
  if (process == sample.processes.end()) {
    return {{Line(fmt::format("Process {} is no longer publishing.", view.pid), Style::kFaint)}};
  }
  return {process_heading(*process, sample.machine, size.width), area_panel(*process, size.width)};
}

void cut_to(Lines& lines, int width) {
  for (Line& line : lines) line = line.cut(width);
}

}  // namespace

int most_scroll(const Sample& sample, const View& view, Size size) {
  return content_of(sample, view, size).most_scroll(size.height - 1);
}

Lines lay_out(const Sample& sample, const View& view, Size size) {
  if (size.height <= 0) return {};
  const Content content = content_of(sample, view, size);
  const int most = content.most_scroll(size.height - 1);
  const int scroll = std::min(view.scroll, most);
  Lines lines = content.fixed;
  lines.insert(lines.end(), content.scrolling.begin() + scroll, content.scrolling.end());
  lines.resize(size.height - 1);
  lines.push_back(footer(
      view.page, scroll < most ? fmt::format("{} more lines", most - scroll) : content.position,
      size.width));
  cut_to(lines, size.width);
  return lines;
}

Lines lay_out_in_full(const Sample& sample, int width) {
  const std::vector<const Process*> rows = sorted(sample.processes, {});
  Lines lines = {title(sample)};
  append(lines, machine_panel(sample.machine, width));
  lines.emplace_back();
  if (!rows.empty()) lines.push_back(table_heading(std::nullopt, width));
  for (const Process* process : rows) lines.push_back(table_row(*process, false, width));
  append(lines, notes(sample, width));
  for (const Process* process : rows) {
    lines.emplace_back();
    append(lines, process_heading(*process, sample.machine, width));
    append(lines, process_panel(*process, false, width));
    append(lines, area_panel(*process, width));
  }
  cut_to(lines, width);
  return lines;
}

}  // namespace memx::top
