#include "capsule/printable.h"

#include <fmt/core.h>

#include <cstdint>
#include <locale>

namespace memx {
namespace {

struct Character {
  uint32_t code = 0;
  /// In bytes. 0 if it is not valid UTF-8.
  size_t length = 0;
};

Character first_character(std::string_view text) {
  // Unlike mbrtowc, this decodes UTF-8 whatever the program's locale is.
  const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* const begin = reinterpret_cast<const char8_t*>(text.data());
  const char8_t* end = begin;
  std::mbstate_t state{};
  char32_t code = 0;
  char32_t* written = nullptr;
  utf8.in(state, begin, begin + text.size(), end, &code, &code + 1, written);
  return {code, static_cast<size_t>(end - begin)};
}

bool is_printable(Character character) {
  const uint32_t code = character.code;
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  // Older releases of libstdc++ decode these.
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return character.length != 0 && !control && !reorders && !surrogate;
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

}  // namespace memx
