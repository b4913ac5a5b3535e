#include "capsule/build.h"

#include "tools/memx-capsule/command.h"

namespace memx::tool {
namespace {

struct Arguments {
  std::string source;
  std::string output;
  bool force = false;
};

Status build(const Arguments& arguments) {
  const BuildOptions options{arguments.force ? sys::Existing::kReplace : sys::Existing::kRefuse};
  const Result<BuildReport> report = build_capsule(arguments.source, arguments.output, options);
  MEMX_TRY(suggest_force(report.status()));
  say("{}: {} tensors, {} from {}, ratio {:.3f}", arguments.output, report->tensor_count,
      format_size(report->capsule_size), format_size(report->source_size),
      static_cast<double>(report->source_size) / static_cast<double>(report->capsule_size));
  return {};
}

}  // namespace

Command add_build(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand("build", "Pack a safetensors file into a capsule");
  parser->add_option("SOURCE", arguments->source, "The safetensors file")->required();
  parser->add_option("-o,--output", arguments->output, "The capsule to write")
      ->type_name("FILE")
      ->required();
  parser->add_flag("--force", arguments->force, "Replace the output if it exists");
  return {parser, [arguments] { return build(*arguments); }};
}

}  // namespace memx::tool
