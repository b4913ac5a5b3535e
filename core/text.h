// Reading the kernel's text files and people's settings, the same way in every locale.
#pragma once

#include <vector>

#include "core/status.h"

namespace memx::text {

/// All of a file whose size is not known in advance, such as those in /proc.
Result<std::string> read(const std::string& path);

/// Empty if the file does not exist or is forbidden. Other failures may pass, and stay failures.
Result<std::string> read_if_present(const std::string& path);

/// The pieces between any of `separators`, without empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// Without white space around it and without a byte order mark.
std::string_view trim(std::string_view text);

std::string lower_case(std::string_view text);

/// None unless the trimmed text is decimal digits that fit.
std::optional<uint64_t> number(std::string_view text);

/// The number after `key` on the line that starts with it: "MemTotal: 12 kB", "file_dirty 0".
std::optional<uint64_t> keyed_number(std::string_view text, std::string_view key);

}  // namespace memx::text
