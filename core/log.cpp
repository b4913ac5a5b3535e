#include "core/log.h"

#include <fmt/core.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "core/check.h"

namespace memx {
namespace {

std::atomic<LogLevel> enabled_level{LogLevel::kWarning};

iovec part(std::string_view text) { return {const_cast<char*>(text.data()), text.size()}; }

// Does not allocate, since the message may be that memory has run out.
void write_line(std::string_view message) {
  const iovec line[] = {part("memx: "), part(message), part("\n")};
  // A failure to log has nowhere to be reported.
  [[maybe_unused]] const ssize_t written = ::writev(STDERR_FILENO, line, std::size(line));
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
