#include <cstdio>

#include "core/log.h"
#include "tools/memx-run/arguments.h"
#include "tools/memx-run/environment.h"
#include "tools/memx-run/models.h"
#include "tools/memx-run/program.h"
#include "tools/memx-run/report.h"

namespace memx::launcher {
namespace {

/// Returns only with a failure.
Status launch(Request request) {
  MEMX_ASSIGN(const uint64_t budget, set_budget(request.budget));
  MEMX_ASSIGN(const uint64_t models, announce_models(request.models, request.command));
  const std::optional<Obstacle> obstacle = find_obstacle(request.command.front());
  // It runs all the same: it may only start the program that matters.
  if (obstacle) {
    log(LogLevel::kWarning, obstacle->reason +
                                ". Its mappings are outside the budget, and no "
                                "capsule can stand in for its files");
  }
  if (!obstacle || !obstacle->forbids_preloading) MEMX_TRY(preload_library());
  configure_llama_cpp();
  if (models > budget) configure_openmp();
  // With nothing left to do, nothing stays between the command and its caller.
  if (!request.report) become(request.command);

  MEMX_ASSIGN(const sys::File file, open_report());
  MEMX_ASSIGN(const Ending ending, supervise(request.command));
  if (const Result<std::string> report = read_report(file, ending); report.ok()) {
    std::fputs(report->c_str(), stderr);
  } else {
    log(LogLevel::kError, report.status().message());
  }
  end_like(ending);
}

}  // namespace
}  // namespace memx::launcher

int main(int argc, char** argv) try {
  using namespace memx::launcher;
  std::variant<Request, ExitCode> parsed = parse_arguments(argc, argv);
  if (const ExitCode* code = std::get_if<ExitCode>(&parsed)) return *code;
  memx::log(memx::LogLevel::kError, launch(std::get<Request>(std::move(parsed))).message());
  return kOwnFailure;
} catch (const std::bad_alloc&) {
  memx::log(memx::LogLevel::kError, "out of memory");
  return memx::launcher::kOwnFailure;
}
