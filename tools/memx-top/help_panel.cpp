#include "tools/memx-top/panels.h"

namespace memx::top {
namespace {

/// An entry without a meaning is a title.
constexpr std::pair<std::string_view, std::string_view> kEntries[] = {
    {"Keys", ""},
    {"Up Down", "select a process, or scroll; also k, j, PgUp, PgDn, Home and End"},
    {"Enter", "show its models, contexts and VBARs; Esc goes back"},
    {"Left Right", "sort by another column; also s. r reverses the order"},
    {"? q", "this help; quit"},
    {"Figures", ""},
    {"Logical", "the plain size of all models and allocations"},
    {"pinned", "host memory locked for a GPU; in a VBAR, pages that are in use"},
    {"resident", "in memory as it is, so using it costs nothing"},
    {"pool", "compressed in memory"},
    {"disk", "only in the model's file or the spill file"},
    {"untouched", "allocated but never used, so it takes no memory"},
    {"Ratio", "plain over encoded size of the pages in the pool and on disk"},
    {"Faults", "touches that memx had to serve, and how long a thread waited"},
    {"Stalled", "the share of the time in which at least one thread waited"},
    {"PSI",
     "the share of ten seconds in which some tasks on the machine, or all, stalled in the "
     "kernel for memory"},
};

}  // namespace

Lines help_panel(int width) {
  constexpr int kTermWidth = 14;
  Lines lines;
  for (const auto& [term, meaning] : kEntries) {
    if (meaning.empty()) {
      if (!lines.empty()) lines.emplace_back();
      lines.emplace_back(term, Style::kStrong);
    }
    Line margin = Line("  ").add(term, Style::kLabel);
    for (const Line& line : wrap(meaning, Style::kPlain, width - kTermWidth)) {
      lines.push_back(margin.pad(kTermWidth).add(line));
      margin = {};
    }
  }
  return lines;
}

}  // namespace memx::top
