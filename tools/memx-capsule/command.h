// The subcommands of memx-capsule, one file each.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

#include "core/status.h"

namespace memx::tool {

struct Command {
  CLI::App* parser;
  /// Called once the arguments are parsed, if this subcommand was chosen.
  std::function<Status()> run;
};

Command add_build(CLI::App& app);
Command add_extract(CLI::App& app);
Command add_verify(CLI::App& app);
Command add_info(CLI::App& app);
Command add_scan(CLI::App& app);

/// Writes a line to standard output with control characters escaped, since names come from files.
void print_line(std::string_view line);

template <class... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  print_line(fmt::format(format, std::forward<Args>(args)...));
}

/// For the subcommands that have --force: names it where it would have helped.
inline Status suggest_force(const Status& status) {
  if (status.code() != EEXIST) return status;
  return fail(EEXIST, "{}; add --force to replace it", status.message());
}

}  // namespace memx::tool
