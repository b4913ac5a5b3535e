#include "core/log.h"

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "core/check.h"

namespace memx {
namespace {

std::atomic<LogLevel> enabled_level{LogLevel::kWarning};

void write_line(std::string_view message) {
  const std::string line = fmt::format("memx: {}\n", message);
  // A failure to log has nowhere to be reported.
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace

void set_log_level(LogLevel level) { enabled_level = level; }

void log(LogLevel level, std::string_view message) {
  if (level <= enabled_level) write_line(message);
}

void die(std::string_view message) {
  write_line(message);
  std::abort();
}

void check_failed(const char* condition, const char* file, int line) {
  die(fmt::format("internal error at {}:{}: {} does not hold", file, line, condition));
}

}  // namespace memx
