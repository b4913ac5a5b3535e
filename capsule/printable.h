#pragma once

#include <string>
#include <string_view>

namespace memx {

/// Text from a file, made safe for a terminal: the bytes of control characters, of changes of
/// writing direction and of invalid UTF-8 become \xNN. A second pass changes nothing.
std::string printable(std::string_view text);

/// For a message: printable, in quotes, and cut short if it is very long.
std::string quoted_name(std::string_view name);

}  // namespace memx
