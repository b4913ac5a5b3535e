#include "tools/memx-top/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/memx-top/bars.h"

namespace memx::top {
namespace {

using Figure = std::optional<double>;
using watch::Totals;

template <uint64_t Totals::* kField>
Figure total(const Process& process) {
  return static_cast<double>(process.figures.totals.*kField);
}

template <auto kField>
Figure rate(const Process& process) {
  return process.rates ? Figure(*process.rates.*kField) : std::nullopt;
}

Figure pid(const Process& process) { return process.pid; }
Figure ratio(const Process& process) { return compression_ratio(process.figures.totals.split); }
Figure resident_share(const Process& process) {
  const watch::Split& split = process.figures.totals.split;
  if (split.total() == 0) return std::nullopt;
  return static_cast<double>(split.resident_bytes) / static_cast<double>(split.total());
}

std::string whole_text(double number) { return fmt::format("{:.0f}", number); }

struct Layout {
  Column column;
  std::string_view title;
  /// With room for the mark of the sort order. 0 for those that share what is left.
  int width;
  /// The narrowest screen that shows it.
  int from_width;
  Figure (*figure)(const Process&);
  std::string (*text)(double);
};

constexpr Layout kLayouts[] = {
    {Column::kPid, "PID", 8, 0, pid, whole_text},
    {Column::kCommand, "COMMAND", 0, 0, nullptr, nullptr},
    {Column::kUsed, "USED", 6, 90, total<&Totals::used_bytes>, short_size_text},
    {Column::kBudget, "BUDGET", 7, 40, total<&Totals::budget_bytes>, short_size_text},
    {Column::kLogical, "LOGICAL", 9, 0, total<&Totals::managed_bytes>, short_size_text},
    {Column::kWhere, "WHERE", 0, 56, resident_share, nullptr},
    {Column::kRatio, "RATIO", 6, 78, ratio, ratio_text},
    {Column::kFaults, "FAULT/s", 8, 64, rate<&Rates::faults>, count_text},
    {Column::kP99, "P99", 8, 108, rate<&Rates::p99_stall>, duration_text},
    {Column::kStalled, "STALL", 6, 0, rate<&Rates::stalled>, percent_text},
    {Column::kRead, "READ/s", 7, 72, rate<&Rates::read_bytes>, short_size_text},
    {Column::kWritten, "WRITE/s", 8, 100, rate<&Rates::written_bytes>, short_size_text},
};

std::vector<Layout> layouts_for(int width) {
  std::vector<Layout> layouts;
  int spare = width;
  for (const Layout& layout : kLayouts) {
    if (width < layout.from_width) continue;
    layouts.push_back(layout);
    spare -= layout.width;
  }
  if (const auto bar = std::ranges::find(layouts, Column::kWhere, &Layout::column);
      bar != layouts.end()) {
    bar->width = std::min(spare * 2 / 5, 50);
    spare -= bar->width;
  }
  std::ranges::find(layouts, Column::kCommand, &Layout::column)->width = std::max(spare, 0);
  return layouts;
}

bool ascends(Order order) { return (order.column <= Column::kCommand) != order.reversed; }

Line cell(const Layout& layout, const Process& process, Style style) {
  if (layout.column == Column::kCommand) {
    return Line(" ").add(process.command, style).left(layout.width);
  }
  if (layout.column == Column::kWhere) {
    return Line(" ").add(split_bar(parts_of(process.figures.totals), layout.width - 1));
  }
  const Figure figure = layout.figure(process);
  if (!figure) return Line("-", Style::kFaint).right(layout.width);
  if (layout.column == Column::kStalled) style = style_for_stall(*figure, style);
  return Line(layout.text(*figure), style).right(layout.width);
}

}  // namespace

std::vector<const Process*> sorted(const std::vector<Process>& processes, Order order) {
  const auto figure = std::ranges::find(kLayouts, order.column, &Layout::column)->figure;
  const auto less = [&](const Process* a, const Process* b) {
    return figure != nullptr ? figure(*a) < figure(*b) : a->command < b->command;
  };
  std::vector<const Process*> rows;
  rows.reserve(processes.size());
  for (const Process& process : processes) rows.push_back(&process);
  std::ranges::sort(rows, [&](const Process* a, const Process* b) {
    return less(a, b) == less(b, a) ? a->pid < b->pid : less(a, b) == ascends(order);
  });
  return rows;
}

Column next_column(Column column, bool rightwards, int width) {
  const std::vector<Layout> layouts = layouts_for(width);
  const size_t index = std::ranges::find(layouts, column, &Layout::column) - layouts.begin();
  return layouts[(index + (rightwards ? 1 : layouts.size() - 1)) % layouts.size()].column;
}

Line table_heading(std::optional<Order> order, int width) {
  Line line;
  for (const Layout& layout : layouts_for(width)) {
    Line title(" ", Style::kHeading);
    if (order && layout.column == order->column) {
      title = Line(ascends(*order) ? glyph("▴", "^") : glyph("▾", "v"), Style::kSortedBy);
    }
    title.add(layout.title, title.spans().front().style);
    const int end = line.width() + layout.width;
    if (layout.text != nullptr) line.pad(end - title.width(), Style::kHeading);
    line.add(title.cut(layout.width)).pad(end, Style::kHeading);
  }
  return line;
}

Line table_row(const Process& process, bool selected, int width) {
  const Style style = selected ? Style::kStrong : Style::kPlain;
  Line line(selected ? glyph("▸", ">") : " ", style);
  for (Layout layout : layouts_for(width)) {
    if (layout.column == Column::kPid) --layout.width;
    line.add(cell(layout, process, style));
  }
  return line;
}

}  // namespace memx::top
