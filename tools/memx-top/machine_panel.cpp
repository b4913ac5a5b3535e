#include <fmt/core.h>

#include <algorithm>

#include "tools/memx-top/bars.h"
#include "tools/memx-top/panels.h"

namespace memx::top {
namespace {

constexpr int kLabelWidth = 9;
constexpr int kFigureWidth = 19;
constexpr int kLeastItemWidth = 38;

Line gauge(std::string_view label, Memory memory, int width) {
  const bool nearly_full = memory.used_bytes > memory.total_bytes / 10 * 9;
  const std::string figures =
      fmt::format(" {} of {}", size_text(memory.used_bytes), size_text(memory.total_bytes));
  Line line = Line(label, Style::kLabel).add(" ").pad(kLabelWidth);
  return line
      .add(meter(memory.used_bytes, memory.total_bytes,
                 std::max(width - line.width() - kFigureWidth, 0),
                 nearly_full ? Style::kBad : Style::kLabel))
      .add(figures)
      .left(width);
}

Line pressure_item(const std::optional<Pressure>& pressure) {
  Line line = Line("PSI", Style::kLabel).left(kLabelWidth);
  if (!pressure) return line.add("not available", Style::kFaint);
  return line.add(
      fmt::format("some {:.1f}%, full {:.1f}%", pressure->some * 100, pressure->full * 100),
      style_for_stall(pressure->some, Style::kPlain));
}

}  // namespace

Lines machine_panel(const Machine& machine, int width) {
  constexpr int kGap = 3;
  const int across = std::clamp((width + kGap) / (kLeastItemWidth + kGap), 1, 4);
  const int each = (width + kGap) / across - kGap;

  Lines items = {gauge("Memory", machine.memory, each)};
  items.push_back(
      machine.cgroup
          ? gauge("Cgroup", *machine.cgroup, each)
          : Line("Cgroup", Style::kLabel).left(kLabelWidth).add("no limit", Style::kFaint));
  items.push_back(pressure_item(machine.pressure));
  for (const Device& node : machine.nodes) {
    items.push_back(gauge(fmt::format("Node {}", node.id), node.memory, each));
  }
  for (const Device& gpu : machine.gpus) {
    items.push_back(gauge(fmt::format("GPU {}", gpu.id), gpu.memory, each));
  }
  for (Line& item : items) item = item.left(each);
  return flow(items, width);
}

}  // namespace memx::top
