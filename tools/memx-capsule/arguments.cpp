#include "tools/memx-capsule/arguments.h"

#include <CLI/CLI.hpp>
#include <cstdio>

#include "core/codec/effort.h"

namespace memx::tool {
namespace {

constexpr const char* kModel =
    "A safetensors or GGUF file, an index of shards, a folder, or a cached model's hub name";

// Declares the commands, whose options go to a request. Not thread-safe.
class Grammar {
 public:
  Grammar(CLI::App& app, Request& request)
      : app_(app), request_(request), options_(request.options) {}

  void add_commands() {
    add_build();
    add_extract();
    add_path(add(verify, "verify", "Check every byte and decode every page",
                 {"verify model.memx && echo sound"}),
             "CAPSULE", "The capsule");
    add_info();
    add_plan();
    add_scan();
    add(doctor, "doctor", "Show which fast paths this machine allows, and how to get the others",
        {"doctor", R"(doctor --json | jq '.checks[] | select(.state == "missing")')"});
  }

 private:
  CLI::App& add(decltype(Request::command) run, const char* name, const char* purpose,
                std::initializer_list<const char*> examples) {
    CLI::App& command = *app_.add_subcommand(name, purpose);
    std::string footer = "Examples:";
    for (const char* example : examples) footer += fmt::format("\n  memx-capsule {}", example);
    command.footer(footer);
    command.callback([&request = request_, run] { request.command = run; });
    command.add_flag("--json", request_.json, "Print one JSON object in place of text");
    return command;
  }

  void add_path(CLI::App& command, const char* name, const std::string& meaning) {
    command.add_option(name, options_.path, meaning)->type_name("")->required();
  }

  void add_output(CLI::App& command, const char* type, const char* meaning) {
    command.add_option("-o,--output", options_.output, meaning)->type_name(type)->required();
    command.add_flag("--force", options_.force, "Replace files that exist");
  }

  void add_effort(CLI::App& command) {
    const auto choose = [&options = options_](const std::string& word) {
      options.effort = word == "max" ? kMaxEffort : 0;
    };
    command
        .add_option_function<std::string>(
            "--effort", choose, "max gives the smallest file, which is slower to build and to read")
        ->type_name("default|max")
        ->transform(CLI::IsMember({"default", "max"}, CLI::ignore_case).description(""));
  }

  void add_bf16_form(CLI::App& command) {
    const auto choose = [&options = options_](const std::string& word) {
      options.packed = word == "packed";
    };
    command
        .add_option_function<std::string>(
            "--bf16", choose, "packed saves a quarter rather than a third, and decodes faster")
        ->type_name("default|packed")
        ->transform(CLI::IsMember({"default", "packed"}, CLI::ignore_case).description(""));
  }

  void add_links(CLI::App& command) {
    command.add_flag_callback(
        "--all-links", [&options = options_] { options.links = Links::kAll; },
        "Also take files that links lead to outside the folder, which may be private");
  }

  void add_budget(CLI::App& command) {
    command.add_option("--budget", options_.budget, "Memory to use, such as 512MiB or 50%")
        ->type_name("SIZE");
  }

  void add_build() {
    CLI::App& command =
        add(build, "build", "Pack a model into a capsule, and check the result",
            {"build model.safetensors -o model.memx",
             "build HuggingFaceTB/SmolLM2-135M-Instruct -o smol.memx --effort max"});
    add_path(command, "MODEL", kModel);
    add_output(command, "FILE", "The capsule to write");
    add_effort(command);
    add_bf16_form(command);
    add_links(command);
  }

  void add_extract() {
    CLI::App& command = add(extract, "extract", "Restore a capsule's source, byte for byte",
                            {"extract model.memx -o restored"});
    add_path(command, "CAPSULE", "The capsule");
    add_output(command, "DIR", "The folder to write in, made if missing");
  }

  void add_info() {
    CLI::App& command =
        add(info, "info", "Show a model's files and dtypes, and a capsule's ratios",
            {"info HuggingFaceTB/SmolLM2-135M-Instruct", "info model.memx --tensors | less",
             "info model.memx --json | jq .dtypes"});
    add_path(command, "MODEL", fmt::format("{}; or a capsule", kModel));
    command.add_flag("--tensors", options_.each_tensor,
                     "Also list each tensor, as --json always does");
  }

  void add_plan() {
    CLI::App& command =
        add(plan, "plan", "Predict the ratio, where the model would lie, and the time per pass",
            {"plan model.safetensors --budget 2GiB", "plan model.memx --budget 50%"});
    add_path(command, "MODEL", fmt::format("{}; or a capsule", kModel));
    add_budget(command);
    add_effort(command);
    add_bf16_form(command);
    add_links(command);
  }

  void add_scan() {
    CLI::App& command =
        add(scan, "scan", "Read every tensor through pointers and report speed and memory",
            {"scan model.memx --budget 512MiB --passes 5"});
    add_path(command, "MODEL", fmt::format("{}; or a capsule", kModel));
    add_budget(command);
    command.add_option("--passes", options_.passes, "How many times to read the model")
        ->type_name("N")
        ->check(CLI::Range(1U, 1'000'000U))
        ->capture_default_str();
  }

  CLI::App& app_;
  Request& request_;
  Options& options_;
};

}  // namespace

std::variant<Request, ExitCode> parse_arguments(int argc, char** argv) {
  CLI::App app("Packs models into capsules, which memx pages from, and restores them.",
               "memx-capsule");
  Request request;
  app.set_version_flag("--version", "memx-capsule " MEMX_VERSION);
  app.add_flag("--json", request.json, "Print one JSON object in place of text");
  app.require_subcommand(0, 1);
  Grammar(app, request).add_commands();
  app.footer(R"(Examples:
  memx-capsule plan model.safetensors --budget 2GiB
  memx-capsule build model.safetensors -o model.memx
  memx-capsule extract model.memx -o restored

The exit code is 0 for success, 1 for a failure and 2 for wrong usage.
See also: memx-capsule SUBCOMMAND --help, man memx-capsule)");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& wish) {
    app.exit(wish);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    complain(fmt::format("{}; see --help", error.what()));
    return kUsage;
  }
  if (request.command != nullptr) return request;
  std::fputs(app.help().c_str(), stderr);
  return kUsage;
}

}  // namespace memx::tool
