#include "tools/memx-top/line.h"

#include <fmt/core.h>
#include <langinfo.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cwchar>

#include "capsule/printable.h"
#include "core/text.h"

namespace memx::top {
namespace {

bool has_unicode() { return std::string_view(::nl_langinfo(CODESET)) == "UTF-8"; }

struct Character {
  size_t size;
  /// Negative if it cannot be shown.
  int width;
};

Character first_character(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {1, 1};
  wchar_t code = 0;
  std::mbstate_t state{};
  const size_t size = std::mbrtowc(&code, text.data(), text.size(), &state);
  if (!has_unicode() || size > text.size()) return {1, -1};
  return {size, ::wcwidth(code)};
}

std::string_view ellipsis() { return glyph("…", "~"); }

/// Divides by `step` until three digits are enough.
std::string scaled(double value, double step, std::span<const std::string_view> units) {
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= step;
  return fmt::format("{:.{}f}{}", value, unit > 0 && value < 9.95 ? 1 : 0, units[unit]);
}

}  // namespace

Line& Line::add(std::string_view text, Style style) {
  if (text.empty()) return *this;
  if (spans_.empty() || spans_.back().style != style) spans_.push_back({{}, style});
  std::string& shown = spans_.back().text;
  const std::string harmless = printable(text);
  for (std::string_view rest = harmless; !rest.empty();) {
    const auto [size, width] = first_character(rest);
    if (width >= 0) {
      shown += rest.substr(0, size);
      width_ += width;
    } else {
      for (const char byte : rest.substr(0, size)) {
        shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
        width_ += 4;
      }
    }
    rest.remove_prefix(size);
  }
  return *this;
}

Line& Line::add(const Line& other) {
  spans_.insert(spans_.end(), other.spans_.begin(), other.spans_.end());
  width_ += other.width_;
  return *this;
}

Line& Line::pad(int width, Style style) { return add(repeated(" ", width - width_), style); }

Line Line::columns(int first, int end) const {
  Line part;
  int column = 0;
  for (const Span& span : spans_) {
    for (std::string_view rest = span.text; !rest.empty();) {
      const auto [size, width] = first_character(rest);
      if (column >= first && column + width <= end) part.add(rest.substr(0, size), span.style);
      column += width;
      rest.remove_prefix(size);
    }
  }
  return part;
}

Line Line::cut(int width) const {
  if (width <= 0) return {};
  return width_ <= width ? *this : columns(0, width - 1).add(ellipsis(), Style::kFaint);
}

Line Line::cut_start(int width) const {
  if (width <= 0) return {};
  if (width_ <= width) return *this;
  return Line(ellipsis(), Style::kFaint).add(columns(width_ - width + 1, width_));
}

std::string Line::text() const {
  std::string all;
  for (const Span& span : spans_) all += span.text;
  all.erase(all.find_last_not_of(' ') + 1);
  return all;
}

std::string_view glyph(std::string_view unicode, std::string_view ascii) {
  return has_unicode() ? unicode : ascii;
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (; count > 0; --count) all += text;
  return all;
}

Lines flow(const Lines& items, int width) {
  constexpr int kGap = 3;
  Lines lines;
  for (const Line& item : items) {
    if (lines.empty() || lines.back().width() + kGap + item.width() > width) {
      lines.push_back(item);
    } else {
      lines.back().add(repeated(" ", kGap)).add(item);
    }
  }
  return lines;
}

Lines wrap(std::string_view text, Style style, int width) {
  Lines lines;
  for (const std::string_view letters : text::split(text, " ")) {
    const Line word(letters, style);
    if (lines.empty() || lines.back().width() + 1 + word.width() > width) {
      lines.push_back(word);
    } else {
      lines.back().add(" ", style).add(word);
    }
  }
  return lines;
}

std::string size_text(double bytes) {
  constexpr std::string_view kUnits[] = {" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  return scaled(bytes, 1024, kUnits);
}

std::string size_text(uint64_t bytes) { return size_text(static_cast<double>(bytes)); }

std::string short_size_text(double bytes) {
  constexpr std::string_view kUnits[] = {"", "K", "M", "G", "T", "P", "E"};
  return scaled(bytes, 1024, kUnits);
}

std::string count_text(double count) {
  constexpr std::string_view kUnits[] = {"", "k", "M", "G"};
  return scaled(count, 1000, kUnits);
}

std::string percent_text(double share) {
  return share > 0 && share < 0.005 ? "<1%" : fmt::format("{:.0f}%", share * 100);
}

std::string ratio_text(double ratio) {
  if (ratio >= 99.95) return count_text(ratio) + "x";
  return fmt::format("{:.{}f}x", ratio, ratio < 9.995 ? 2 : 1);
}

std::string duration_text(double seconds) {
  const std::string_view units[] = {" ns", glyph(" µs", " us"), " ms", " s"};
  return scaled(seconds * 1e9, 1000, units);
}

Line sparkline(std::span<const double> values, double top, int width, Style style) {
  // No full block, which would run into the line above.
  constexpr std::array<std::string_view, 7> kBlocks = {"▁", "▂", "▃", "▄", "▅", "▆", "▇"};
  constexpr std::array<std::string_view, 7> kLetters = {"_", ".", "-", "=", "+", "*", "#"};
  values = values.last(std::min<size_t>(values.size(), std::max(width, 0)));
  Line line;
  line.pad(width - static_cast<int>(values.size()));
  for (const double value : values) {
    // Only nothing at all gets the lowest.
    const double share = value > 0 ? std::min(value / top, 1.0) : 0;
    const auto level = static_cast<size_t>(std::ceil(share * (kBlocks.size() - 1)));
    line.add(glyph(kBlocks[level], kLetters[level]), level == 0 ? Style::kFaint : style);
  }
  return line;
}

}  // namespace memx::top
