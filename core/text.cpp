#include "core/text.h"

#include <algorithm>
#include <charconv>

#include "core/sys/file.h"

namespace memx::text {

Result<std::string> read(const std::string& path) {
  constexpr size_t kStep = 4 * kKiB;
  MEMX_ASSIGN(const sys::File file, sys::File::open(path, sys::File::Caching::kBuffered));
  std::string contents;
  size_t count = kStep;
  while (count == kStep) {
    const size_t done = contents.size();
    contents.resize(done + kStep);
    const MutableBytes room = std::as_writable_bytes(std::span(contents)).subspan(done);
    MEMX_ASSIGN(count, file.read_some(done, room));
    contents.resize(done + count);
  }
  return contents;
}

Result<std::string> read_if_present(const std::string& path) {
  Result<std::string> contents = read(path);
  const int error = contents.status().code();
  if (error == ENOENT || error == EACCES || error == EPERM) return std::string();
  return contents;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kSpaces = " \t\r\n";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::optional<uint64_t> number(std::string_view text) {
  text = trim(text);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<uint64_t> keyed_number(std::string_view text, std::string_view key) {
  for (const std::string_view line : split(text, "\n")) {
    if (!line.starts_with(key)) continue;
    const std::vector<std::string_view> words = split(line, ": \t");
    if (words.size() >= 2 && words[0] == key) return number(words[1]);
  }
  return std::nullopt;
}

}  // namespace memx::text
