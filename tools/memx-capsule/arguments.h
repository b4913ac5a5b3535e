// The command line and its help.
#pragma once

#include <variant>

#include "tools/memx-capsule/commands.h"

namespace memx::tool {

enum ExitCode : uint8_t { kSuccess = 0, kFailure = 1, kUsage = 2 };

struct Request {
  Status (*command)(const Options&, Console&) = nullptr;
  Options options;
  bool json = false;
};

/// An exit code once help, the version or a usage error has been printed.
std::variant<Request, ExitCode> parse_arguments(int argc, char** argv);

}  // namespace memx::tool
