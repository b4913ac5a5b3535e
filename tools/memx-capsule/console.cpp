#include "tools/memx-capsule/console.h"

#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "capsule/printable.h"
#include "tools/memx-capsule/interrupts.h"

namespace memx::tool {
namespace {

std::string complaint(std::string_view message) {
  return fmt::format("memx-capsule: {}\n", printable(message));
}

void move_members(Json from, Json& to) {
  for (const auto& member : from.items()) to[member.key()] = std::move(member.value());
}

std::string json_line(const Status& outcome, Json members) {
  Json line = {{"ok", outcome.ok()}};
  if (!outcome.ok()) line["error"] = outcome.message();
  move_members(std::move(members), line);
  // In ASCII, so that no name can reach a terminal as an escape.
  return line.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace

void complain(std::string_view message) { std::fputs(complaint(message).c_str(), stderr); }

void Console::print_line(std::string_view line) {
  if (json_) return;
  line_.erase();
  std::puts(printable(line).c_str());
}

void Console::warn(std::string_view message) {
  line_.erase();
  // Where both streams go to one file, the lines stay in order.
  std::fflush(stdout);
  complain(message);
}

void Console::record(Json members) { move_members(std::move(members), members_); }

Progress Console::progress() {
  return [this](std::string_view stage, uint64_t done, uint64_t total) {
    line_.show(stage, done, total);
    return check_interrupts();
  };
}

// A damaged page raises SIGBUS in its reader, after the library has logged the cause.
void Console::exit_on_damage(const std::string& path) const {
  static std::string err;
  static std::string out;
  const Status damage = fail(EIO, "{}: a page is damaged or cannot be read", path);
  err = complaint(damage.message());
  if (json_) out = json_line(damage, Json::object());
  std::signal(SIGBUS, [](int) {
    // NOLINTBEGIN(bugprone-signal-handler): data() and size() only read.
    [[maybe_unused]] const ssize_t to_out = ::write(STDOUT_FILENO, out.data(), out.size());
    [[maybe_unused]] const ssize_t to_err = ::write(STDERR_FILENO, err.data(), err.size());
    // NOLINTEND(bugprone-signal-handler)
    ::_exit(1);
  });
}

Status Console::finish(Status outcome) {
  line_.erase();
  if (json_) std::fputs(json_line(outcome, std::move(members_)).c_str(), stdout);
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && outcome.ok()) {
    outcome = system_failure(errno, "cannot write to standard output");
  }
  if (!outcome.ok()) complain(outcome.message());
  return outcome;
}

}  // namespace memx::tool
