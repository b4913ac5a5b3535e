#include <csignal>

#include "tools/memx-capsule/arguments.h"
#include "tools/memx-capsule/hub_cache.h"
#include "tools/memx-capsule/interrupts.h"

namespace memx::tool {
namespace {

Status run(const Request& request, Console& console) {
  try {
    Options options = request.options;
    const std::optional<HubName> name = HubName::parse(options.path);
    if (!name) return request.command(options, console);
    MEMX_ASSIGN(options.path, name->find_in_cache());
    return name->suggest_fetching(request.command(options, console), options.path);
  } catch (const std::bad_alloc&) {
    return fail(ENOMEM, "out of memory");
  }
}

ExitCode run(int argc, char** argv) {
  const std::variant<Request, ExitCode> parsed = parse_arguments(argc, argv);
  if (const ExitCode* code = std::get_if<ExitCode>(&parsed)) return *code;
  const Request& request = *std::get_if<Request>(&parsed);
  Console console(request.json);
  // A signal that came too late to stop the work does not turn its success into a failure.
  if (console.finish(run(request, console)).ok()) return kSuccess;
  die_if_interrupted();
  return kFailure;
}

}  // namespace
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
