#include "capsule/printable.h"

#include <fmt/core.h>

#include <bit>
#include <cstdint>

namespace memx {
namespace {

struct Character {
  uint32_t code = 0;
  /// In bytes. 0 if it is not valid UTF-8.
  size_t length = 0;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return {};
  uint32_t code = lead & (0x7f >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    code = code << 6 | (next & 0x3f);
  }
  // Below these lie overlong forms.
  constexpr uint32_t kLowest[] = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLowest[length - 2] || code > 0x10ffff || surrogate) return {};
  return {code, length};
}

bool is_printable(Character character) {
  const uint32_t code = character.code;
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return character.length != 0 && !control && !reorders;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    if (const Character next = first_character(text); is_printable(next)) {
      result += text.substr(0, next.length);
      text.remove_prefix(next.length);
    } else {
      result += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string quoted_name(std::string_view name) {
  constexpr size_t kLongestShown = 200;
  return fmt::format("\"{}\"", printable(name.substr(0, kLongestShown)));
}

std::string json_string(std::string_view text) {
  constexpr uint32_t kReplacement = 0xfffd;
  std::string result = "\"";
  while (!text.empty()) {
    const Character next = first_character(text);
    if (is_printable(next) && next.code != '"' && next.code != '\\') {
      result += text.substr(0, next.length);
    } else {
      result += fmt::format("\\u{:04x}", next.length == 0 ? kReplacement : next.code);
    }
    text.remove_prefix(next.length == 0 ? 1 : next.length);
  }
  result += '"';
  return result;
}

}  // namespace memx
