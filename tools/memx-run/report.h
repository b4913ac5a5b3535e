#pragma once

#include "core/sys/file.h"
#include "tools/memx-run/supervisor.h"

namespace memx::launcher {

/// Makes the file that the command's processes report to, and names it in the environment.
Result<sys::File> open_report();

/// Lines for people.
Result<std::string> read_report(const sys::File& file, const Ending& ending);

}  // namespace memx::launcher
