#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace memx::launcher {

/// As env(1) has them, since any other may be the command's.
enum ExitCode { kSuccess = 0, kOwnFailure = 125, kCannotRun = 126, kNotFound = 127 };

struct Request {
  std::optional<std::string> budget;
  std::vector<std::string> models;
  bool report = false;
  /// Never empty.
  std::vector<std::string> command;
};

/// An exit code if there is nothing more to do: it has printed the help, or what is wrong.
std::variant<Request, ExitCode> parse_arguments(int argc, char** argv);

}  // namespace memx::launcher
