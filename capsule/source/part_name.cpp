#include "capsule/source/part_name.h"

#include "capsule/source/limits.h"
#include "core/text.h"

namespace memx {

std::optional<PartName> PartName::parse(std::string_view path) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kOf = "-of-";
  const size_t of = text::lower_case(path).rfind(kOf);
  if (of == path.npos || path.find('/', of) != path.npos) return std::nullopt;
  const size_t start = path.substr(0, of).find_last_not_of(kDigits) + 1;
  const std::string_view rest = path.substr(of + kOf.size());
  const auto number = text::number(path.substr(start, of - start));
  const auto count = text::number(rest.substr(0, rest.find_first_not_of(kDigits)));
  if (!number || !count || *count == 0 || *number > *count || *count > limits::kFiles) {
    return std::nullopt;
  }
  // Without a leading zero the number may be of any width.
  const size_t digits = path[start] == '0' ? of - start : 0;
  return PartName{std::string(path.substr(0, start)), std::string(path.substr(of)), digits, *number,
                  *count};
}

std::string PartName::with_number(uint64_t other) const {
  std::string middle = std::to_string(other);
  middle.insert(0, left_after(digits, middle.size()), '0');
  return before + middle + after;
}

}  // namespace memx
