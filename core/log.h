// Messages on standard error. They bypass stdio, whose lock a faulting thread may hold.
#pragma once

#include <string_view>

namespace memx {

enum class LogLevel { kOff, kError, kWarning, kInfo };

/// kWarning until set.
void set_log_level(LogLevel level);

/// Writes "memx: `message`" as one line if `level` is enabled. Thread-safe.
void log(LogLevel level, std::string_view message);

/// Writes the message at any log level and aborts.
[[noreturn]] void die(std::string_view message);

}  // namespace memx
