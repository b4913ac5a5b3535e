#include "tools/memx-run/arguments.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <span>

#include "core/log.h"

namespace memx::launcher {
namespace {

/// Where the command begins. All from there on is its own, whatever it looks like.
size_t end_of_options(std::span<char*> words, const CLI::App& app) {
  for (size_t at = 1; at < words.size(); ++at) {
    const std::string word = words[at];
    if (word == "--" || !word.starts_with('-')) return at;
    const CLI::Option* option = app.get_option_no_throw(word);
    if (option != nullptr && option->get_items_expected_min() > 0) ++at;
  }
  return words.size();
}

}  // namespace

std::variant<Request, ExitCode> parse_arguments(int argc, char** argv) {
  CLI::App app(
      "Runs COMMAND with the models that it maps inside a memory budget, and lets a capsule stand\n"
      "in for the file that it was built from.",
      "memx-run");
  Request request;
  app.set_version_flag("--version", "memx-run " MEMX_VERSION);
  app.add_option("--budget", request.budget,
                 "For the models of each process: 8GiB, or 50% of the memory. The default follows "
                 "what is available")
      ->type_name("SIZE");
  app.add_option("--model", request.models,
                 "Also manage this file, which is not GGUF or safetensors. May be repeated")
      ->type_name("FILE")
      ->allow_extra_args(false);
  app.add_flag("--report", request.report,
               "At exit, print what was managed, the peak memory and the time stalled");
  app.footer(R"(The command follows the options:
  memx-run --budget 8GiB -- llama-server -m model.gguf
  memx-run -- llama-server -m model.memx
  memx-run --report --model model.onnx.data -- python serve.py

The exit status is the command's, or 125 if memx-run fails, 126 if the command cannot be run and
127 if it is not found. See also: man memx-run)");

  const std::span words(argv, argc);
  size_t start = end_of_options(words, app);
  try {
    app.parse(static_cast<int>(start), argv);
  } catch (const CLI::Success& wish) {
    app.exit(wish);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    log(LogLevel::kError, fmt::format("{}; see memx-run --help", error.what()));
    return kOwnFailure;
  }
  if (start < words.size() && std::string_view(words[start]) == "--") ++start;
  request.command.assign(argv + start, argv + argc);
  if (!request.command.empty()) return request;
  log(LogLevel::kError,
      "there is no command to run; usage: memx-run [OPTION..] -- COMMAND [ARG..]");
  return kOwnFailure;
}

}  // namespace memx::launcher
