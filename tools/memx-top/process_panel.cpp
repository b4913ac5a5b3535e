#include <fmt/core.h>

#include <algorithm>

#include "tools/memx-top/bars.h"
#include "tools/memx-top/diagnosis.h"
#include "tools/memx-top/panels.h"

namespace memx::top {
namespace {

constexpr int kLabelWidth = 9;
constexpr int kValueWidth = 10;
constexpr int kRemarkWidth = 30;

/// Lays out rows of a label, a value, a picture and a remark. The picture gives way first.
class Rows {
 public:
  explicit Rows(int width) : picture_width_(width - kLabelWidth - kValueWidth - kRemarkWidth - 4) {}

  int picture_width() const { return picture_width_ >= 8 ? picture_width_ : 0; }

  Line row(std::string_view label, const Line& value, const Line& picture,
           std::string_view remark) const {
    Line line = Line(label, Style::kLabel).left(kLabelWidth).add(value.right(kValueWidth));
    if (picture.width() > 0) line.add("  ").add(picture);
    return line.add("  ").add(remark);
  }

 private:
  int picture_width_;
};

Line strong(std::string_view text) { return {text, Style::kStrong}; }

Style style_of(Diagnosis::Level level) {
  using Level = Diagnosis::Level;
  if (level == Level::kUnknown) return Style::kFaint;
  if (level == Level::kFine) return Style::kGood;
  return level == Level::kSlow ? Style::kWarning : Style::kBad;
}

void add_pool(Lines& lines, const watch::Totals& totals, int width) {
  Lines facts;
  if (totals.pool_bytes > 0) {
    facts.emplace_back(fmt::format("{} fragmented", percent_text(fragmentation(totals))));
    for (const watch::Placement& place :
         std::span(totals.placements).first(totals.placement_count)) {
      facts.emplace_back(fmt::format("{} on node {}", size_text(place.bytes), place.node));
    }
  }
  Line margin = Rows(width).row("Pool", strong(size_text(totals.pool_bytes)), {}, "");
  if (facts.empty()) lines.push_back(margin);
  for (const Line& line : flow(facts, width - margin.width())) {
    lines.push_back(Line(margin).add(line));
    margin = Line().pad(margin.width());
  }
}

void add_memory(Lines& lines, const watch::Totals& totals, int width) {
  const Rows rows(width);
  const bool over = totals.used_bytes > totals.budget_bytes;
  lines.push_back(rows.row("Budget", strong(size_text(totals.budget_bytes)),
                           meter(totals.used_bytes, totals.budget_bytes, rows.picture_width(),
                                 over ? Style::kBad : Style::kLabel),
                           fmt::format("{} used, peak {}", size_text(totals.used_bytes),
                                       size_text(totals.peak_used_bytes))));
  if (totals.shared_bytes > 0) {
    lines.push_back(
        rows.row("Shared", strong(size_text(totals.shared_bytes)),
                 meter(totals.shared_bytes, totals.used_bytes, rows.picture_width(), Style::kLabel),
                 fmt::format("counts as {} used", size_text(totals.proportional_bytes))));
  }
  const std::optional<double> ratio = compression_ratio(totals.split);
  lines.push_back(rows.row("Logical", strong(size_text(totals.managed_bytes)),
                           split_bar(parts_of(totals), rows.picture_width()),
                           ratio ? "compression " + ratio_text(*ratio) : ""));
  // Under the bar, if it fits there on one line.
  const Lines items = legend(parts_of(totals), watch::Area::Kind::kModel);
  constexpr int kBarColumn = kLabelWidth + kValueWidth + 2;
  const int indent = flow(items, width - kBarColumn).size() == 1 ? kBarColumn : 2;
  for (const Line& line : flow(items, width - indent))
    lines.push_back(Line().pad(indent).add(line));
}

void add_rates(Lines& lines, const Process& process, bool with_history, int width) {
  const Rows rows(width);
  const Rates now = process.rates.value_or(Rates());
  const auto add = [&](std::string_view label, const Line& value, double Rates::* field,
                       Style style, std::string_view remark) {
    const size_t shown = std::min<size_t>(process.history.size(), rows.picture_width());
    std::vector<double> values;
    for (const Rates& past : std::span(process.history).last(shown)) values.push_back(past.*field);
    const double top = field == &Rates::stalled || values.empty() ? 1 : std::ranges::max(values);
    lines.push_back(rows.row(label, process.rates ? value : Line("-", Style::kFaint),
                             sparkline(values, top, with_history ? rows.picture_width() : 0, style),
                             remark));
  };

  add("Faults", strong(count_text(now.faults) + "/s"), &Rates::faults, Style::kLabel,
      now.median_stall && now.p99_stall
          ? fmt::format("median {}, p99 {}", duration_text(*now.median_stall),
                        duration_text(*now.p99_stall))
          : "");
  add("Stalled", Line(percent_text(now.stalled), style_for_stall(now.stalled, Style::kStrong)),
      &Rates::stalled, Style::kPool,
      now.stalled > 0 ? fmt::format("{} on disk", percent_text(now.stalled_on_disk)) : "");
  add("Read", strong(size_text(now.read_bytes) + "/s"), &Rates::read_bytes, Style::kDisk,
      now.read_ahead_hits ? fmt::format("read-ahead {} hits", percent_text(*now.read_ahead_hits))
                          : "");
  const uint64_t spilled = process.figures.totals.spilled_bytes;
  add("Written", strong(size_text(now.written_bytes) + "/s"), &Rates::written_bytes, Style::kPinned,
      spilled > 0 ? size_text(spilled) + " in the spill file" : "");
}

}  // namespace

Lines process_heading(const Process& process, const Machine& machine, int width) {
  const watch::Totals& totals = process.figures.totals;
  const std::string_view rule = glyph("─", "-");
  Line ending;
  if (!totals.fault_backend.view().empty() && width >= 50) {
    ending.add(" ").add(totals.fault_backend.view()).add(", ").add(totals.io_engine.view());
    ending.add(" ").add(repeated(rule, 2), Style::kFaint);
  }
  Line title(repeated(rule, 2), Style::kFaint);
  title.add(fmt::format(" {} {}", process.pid, process.command), Style::kStrong);
  title = title.cut(width - ending.width() - 3).add(" ");
  title.add(repeated(rule, width - title.width() - ending.width()), Style::kFaint).add(ending);

  const Diagnosis diagnosis = diagnose(process, machine);
  Lines lines = wrap(diagnosis.text, style_of(diagnosis.level), width);
  lines.insert(lines.begin(), title);
  return lines;
}

Lines process_panel(const Process& process, bool with_history, int width) {
  Lines lines;
  if (process.figures.totals.fault_backend.view().empty()) return lines;
  add_memory(lines, process.figures.totals, width);
  add_rates(lines, process, with_history, width);
  add_pool(lines, process.figures.totals, width);
  return lines;
}

}  // namespace memx::top
