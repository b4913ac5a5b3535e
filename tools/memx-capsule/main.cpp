#include <csignal>
#include <cstdio>

#include "capsule/printable.h"
#include "tools/memx-capsule/command.h"

namespace memx::tool {
namespace {

enum ExitCode { kSuccess = 0, kFailure = 1, kUsage = 2 };

void complain(std::string_view message) {
  std::fprintf(stderr, "memx-capsule: %s\n", printable(message).c_str());
}

int run(int argc, char** argv) {
  CLI::App app("Packs models into capsules, which memx pages from, and restores them.",
               "memx-capsule");
  app.set_version_flag("--version", "memx-capsule " MEMX_VERSION);
  app.require_subcommand(0, 1);
  const Command commands[] = {add_build(app), add_extract(app), add_verify(app), add_info(app),
                              add_scan(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(fmt::format("{}; see --help", error.what()));
    return kUsage;
  }
  for (const Command& command : commands) {
    if (!command.parser->parsed()) continue;
    Status status = command.run();
    if (status.ok() && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)) {
      status = system_failure(errno, "cannot write to standard output");
    }
    if (!status.ok()) complain(status.message());
    return status.ok() ? kSuccess : kFailure;
  }
  std::fputs(app.help().c_str(), stderr);
  return kUsage;
}

}  // namespace

void print_line(std::string_view line) { std::puts(printable(line).c_str()); }

}  // namespace memx::tool

int main(int argc, char** argv) {
  // A file size limit is then a failed write with a message, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return memx::tool::run(argc, argv);
  } catch (const std::bad_alloc&) {
    memx::tool::complain("out of memory");
    return memx::tool::kFailure;
  }
}
