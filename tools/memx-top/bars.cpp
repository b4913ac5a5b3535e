#include "tools/memx-top/bars.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace memx::top {
namespace {

enum Part { kPinned, kResident, kPool, kDisk, kUntouched };

/// They differ without colour too.
struct Ink {
  std::string_view name, unicode, ascii;
  Style style;
};

constexpr std::array<Ink, 5> kInks = {{{"pinned", "▓", "@", Style::kPinned},
                                       {"resident", "█", "#", Style::kResident},
                                       {"pool", "▒", "=", Style::kPool},
                                       {"disk", "░", "-", Style::kDisk},
                                       {"untouched", "·", ".", Style::kFaint}}};

void paint(Line& line, size_t part, int count) {
  const Ink& ink = kInks[part];
  line.add(repeated(glyph(ink.unicode, ink.ascii), count), ink.style);
}

Parts parts_of(const watch::Split& split, uint64_t pinned_bytes) {
  return {pinned_bytes, split.resident_bytes, split.pool_bytes, split.disk_bytes,
          split.untouched_bytes};
}

int columns_for(double part, double whole, int width) {
  return whole > 0 ? static_cast<int>(std::lround(std::min(part / whole, 1.0) * width)) : 0;
}

// What stays of a model is spread evenly, so showing each column's majority would make 60% look
// like all. Instead a part that loses a column carries its share over to the next.
std::vector<size_t> parts_by_column(const watch::Area& area, int width) {
  const int cell_count = static_cast<int>(area.cell_count);
  if (cell_count == 0) return {};
  std::vector<size_t> parts;
  std::array<double, kInks.size()> owed{};
  for (int column = 0; column < width; ++column) {
    const int first = column * cell_count / width;
    const int count = std::max((column + 1) * cell_count / width - first, 1);
    std::array<int, kInks.size()> here{};
    for (const watch::Cell& cell : std::span(area.cells).subspan(first, count)) {
      here[kPinned] += cell.pinned;
      here[kResident] += cell.resident;
      here[kPool] += cell.pool;
      here[kDisk] += cell.disk;
      here[kUntouched] +=
          std::max(watch::Cell::kWhole - cell.pinned - cell.resident - cell.pool - cell.disk, 0);
    }
    std::optional<size_t> winner;
    for (size_t part = 0; part < here.size(); ++part) {
      owed[part] += static_cast<double>(here[part]) / (count * watch::Cell::kWhole);
      if (here[part] > 0 && (!winner || owed[part] > owed[*winner])) winner = part;
    }
    owed[*winner] -= 1;
    parts.push_back(*winner);
  }
  return parts;
}

}  // namespace

Parts parts_of(const watch::Totals& totals) { return parts_of(totals.split, totals.pinned_bytes); }

Parts parts_of(const watch::Area& area) {
  Parts parts = parts_of(area.split, area.pinned_bytes);
  parts[kResident] = left_after(parts[kResident], parts[kPinned]);
  return parts;
}

Line split_bar(const Parts& parts, int width) {
  const double whole = std::accumulate(parts.begin(), parts.end(), 0.0);
  Line line;
  double sum = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    sum += static_cast<double>(parts[part]);
    paint(line, part, columns_for(sum, whole, width) - line.width());
  }
  return line.pad(width);
}

Line residency_map(const watch::Area& area, int width) {
  Line line;
  for (const size_t part : parts_by_column(area, width)) paint(line, part, 1);
  return line.pad(width);
}

std::string residency_letters(const watch::Area& area) {
  std::string letters;
  for (const size_t part : parts_by_column(area, static_cast<int>(area.cell_count))) {
    letters += kInks[part].ascii;
  }
  return letters;
}

Line meter(uint64_t used, uint64_t total, int width, Style style) {
  const int filled = columns_for(static_cast<double>(used), static_cast<double>(total), width);
  return Line(repeated(glyph("━", "|"), filled), style)
      .add(repeated(glyph("─", "."), width - filled), Style::kFaint);
}

Lines legend(const Parts& parts, watch::Area::Kind kind) {
  Lines items;
  for (size_t part = 0; part < parts.size(); ++part) {
    if (parts[part] == 0) continue;
    const bool absent = kind == watch::Area::Kind::kVbar && part == kUntouched;
    Line& item = items.emplace_back();
    paint(item, part, 1);
    item.add(" ").add(absent ? "absent" : kInks[part].name).add(" ").add(size_text(parts[part]));
  }
  return items;
}

}  // namespace memx::top
