#include <fmt/core.h>

#include <algorithm>

#include "tools/memx-top/bars.h"
#include "tools/memx-top/panels.h"

namespace memx::top {
namespace {

using watch::Area;
using Kind = Area::Kind;

constexpr int kKindWidth = 9;

Line kind_label(const Area& area) {
  return Line(name_of(area.kind), Style::kLabel).left(kKindWidth);
}

/// The last part of a path; in Hugging Face's cache, where that is a hash, the repository's name.
std::string_view short_name(std::string_view path) {
  const std::string_view repository = path.substr(0, path.rfind("/snapshots/"));
  if (repository != path && repository.find("/models--") != std::string_view::npos) {
    return repository.substr(repository.rfind("--") + 2);
  }
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path.substr(path.rfind('/') + 1);
}

/// The end of a path says more than its start.
Line name_in(const Area& area, std::string_view name, Style style, int width) {
  if (area.kind == Kind::kLoose) return Line("without a context", Style::kFaint).left(width);
  if (name.empty()) return Line("without a name", Style::kFaint).left(width);
  const Line line(name, style);
  return (area.kind == Kind::kModel ? line.cut_start(width) : line).left(width);
}

Lines facts_about(const Area& area) {
  Lines facts;
  if (area.kind == Kind::kContext) {
    facts.emplace_back(area.quota_bytes == 0
                           ? "no quota"
                           : fmt::format("{} of a quota of {}",
                                         percent_text(static_cast<double>(area.size_bytes) /
                                                      static_cast<double>(area.quota_bytes)),
                                         size_text(area.quota_bytes)));
    if (area.quota_refusals > 0) {
      facts.emplace_back(fmt::format("{} refused", area.quota_refusals), Style::kWarning);
    }
  }
  if (area.kind == Kind::kContext || area.kind == Kind::kLoose) {
    facts.emplace_back(
        fmt::format("{} allocation{}", area.allocations, area.allocations == 1 ? "" : "s"));
  }
  if (area.kind == Kind::kVbar) {
    facts.emplace_back(fmt::format("GPU {}", area.device));
    facts.emplace_back(fmt::format("priority {}", area.priority));
    facts.emplace_back("watermark " + size_text(area.watermark_bytes),
                       area.watermark_bytes < area.size_bytes ? Style::kWarning : Style::kPlain);
    facts.emplace_back(fmt::format("{} of {} faults offloaded",
                                   count_text(static_cast<double>(area.offloaded_faults)),
                                   count_text(static_cast<double>(area.faults))));
    if (area.evicted_bytes > 0) facts.emplace_back(size_text(area.evicted_bytes) + " evicted");
  }
  if (const std::optional<double> ratio = compression_ratio(area.split)) {
    facts.emplace_back("compression " + ratio_text(*ratio));
  }
  return facts;
}

}  // namespace

Lines area_summary(const Process& process, int width, int height) {
  if (height <= 0) return {};
  const std::vector<Area>& areas = process.figures.areas;
  const uint64_t count = areas.size() + process.figures.totals.omitted_areas;
  const size_t shown = count <= static_cast<size_t>(height) ? count : height - 1;
  constexpr int kSizeWidth = 9;
  const int name_width = std::max((width - kKindWidth - kSizeWidth) / 3, 8);

  Lines lines;
  for (const Area& area : std::span(areas).first(std::min(shown, areas.size()))) {
    std::string_view name = area.name.view();
    if (area.kind == Kind::kModel) name = short_name(name);
    Line line = kind_label(area).add(name_in(area, name, Style::kPlain, name_width));
    line.add(Line(size_text(area.size_bytes)).right(kSizeWidth)).add("  ");
    lines.push_back(line.add(residency_map(area, width - line.width())));
  }
  if (lines.size() < count) {
    lines.emplace_back(fmt::format("and {} more: press Enter", count - lines.size()),
                       Style::kFaint);
  }
  return lines;
}

Lines area_panel(const Process& process, int width) {
  const int inner_width = width - kKindWidth;
  Lines lines;
  const auto add_indented = [&](const Lines& more) {
    for (const Line& line : more) lines.push_back(Line().pad(kKindWidth).add(line));
  };
  for (const Area& area : process.figures.areas) {
    const Line size = Line(" ").add(size_text(area.size_bytes), Style::kStrong);
    lines.emplace_back();
    lines.push_back(
        kind_label(area)
            .add(name_in(area, area.name.view(), Style::kStrong, inner_width - size.width()))
            .add(size));
    if (area.cell_count > 0) add_indented({residency_map(area, inner_width)});
    add_indented(flow(legend(parts_of(area), area.kind), inner_width));
    add_indented(flow(facts_about(area), inner_width));
  }
  if (const uint64_t omitted = process.figures.totals.omitted_areas; omitted > 0) {
    lines.emplace_back();
    lines.emplace_back(fmt::format("{} smaller ones are not listed", omitted), Style::kFaint);
  }
  if (lines.empty()) lines = {{}, Line("It has no models, contexts or VBARs.", Style::kFaint)};
  return lines;
}

}  // namespace memx::top
