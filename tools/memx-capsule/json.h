// JSON output, built from the inside out.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace memx::tool {

/// A value as ASCII text, so no name can reach a terminal as an escape. Plain data.
class Json {
 public:
  using Members = std::vector<std::pair<std::string_view, Json>>;

  /// null
  Json() = default;
  /// Invalid UTF-8 becomes U+FFFD.
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool truth) : text_(truth ? "true" : "false") {}
  template <std::integral T>
  Json(T number) : text_(std::to_string(number)) {}
  /// null unless finite.
  Json(double number);

  static Json object(const Members& members);
  static Json list(const std::vector<Json>& items);

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace memx::tool
