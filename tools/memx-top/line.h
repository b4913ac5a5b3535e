// Lines of styled text, and the words and pictures for figures. Nothing here has side effects.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace memx::top {

enum class Style {
  kPlain,
  kFaint,
  kStrong,
  kLabel,
  kHeading,
  kSortedBy,
  kGood,
  kWarning,
  kBad,
  kPinned,
  kResident,
  kPool,
  kDisk,
};

struct Span {
  std::string text;
  Style style = Style::kPlain;
};

/// Text that is safe to print, with its width in columns. A plain value.
class Line {
 public:
  Line() = default;
  Line(std::string_view text, Style style = Style::kPlain) { add(text, style); }

  /// Whatever the locale cannot show as one harmless character becomes \xNN.
  Line& add(std::string_view text, Style style = Style::kPlain);
  Line& add(const Line& other);
  /// Fills with spaces up to that width.
  Line& pad(int width, Style style = Style::kPlain);

  /// At most `width` columns, with an ellipsis where the end or the start was left out.
  Line cut(int width) const;
  Line cut_start(int width) const;
  /// Exactly `width` columns.
  Line left(int width) const { return cut(width).pad(width); }
  Line right(int width) const { return Line().pad(width - width_).add(cut(width)); }

  int width() const { return width_; }
  const std::vector<Span>& spans() const { return spans_; }
  /// Without styles or final spaces.
  std::string text() const;

 private:
  /// The characters that lie wholly in the columns from `first` up to `end`.
  Line columns(int first, int end) const;

  std::vector<Span> spans_;
  int width_ = 0;
};

using Lines = std::vector<Line>;

/// The first if the locale is UTF-8.
std::string_view glyph(std::string_view unicode, std::string_view ascii);
std::string repeated(std::string_view text, int count);

/// Puts items side by side, three spaces apart, on as few lines as hold them whole.
Lines flow(const Lines& items, int width);
/// Breaks text between words.
Lines wrap(std::string_view text, Style style, int width);

// Three digits at most: "257 MiB", "1.5G", "12k", "71%", "1.49x", "62 µs".
std::string size_text(double bytes);
std::string size_text(uint64_t bytes);
std::string short_size_text(double bytes);
std::string count_text(double count);
std::string percent_text(double share);
std::string ratio_text(double ratio);
std::string duration_text(double seconds);

/// Shares of the time spent stalled. Less than the first is not worth acting on.
inline constexpr double kNoticeableStall = 0.05;
inline constexpr double kSevereStall = 0.5;

inline Style style_for_stall(double share, Style otherwise) {
  if (share >= kSevereStall) return Style::kBad;
  return share >= kNoticeableStall ? Style::kWarning : otherwise;
}

/// The latest values at the right, as heights from 0 to `top`.
Line sparkline(std::span<const double> values, double top, int width, Style style);

}  // namespace memx::top
