#include "capsule/verify.h"

#include "tools/memx-capsule/command.h"

namespace memx::tool {
namespace {

Status verify(const std::string& path) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(path));
  MEMX_TRY(verify_capsule(*capsule));
  say("{}: ok", path);
  return {};
}

}  // namespace

Command add_verify(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* parser = app.add_subcommand("verify", "Check every byte and decode every page");
  parser->add_option("FILE", *path, "The capsule")->required();
  return {parser, [path] { return verify(*path); }};
}

}  // namespace memx::tool
