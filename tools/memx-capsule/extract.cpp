#include "capsule/extract.h"

#include <filesystem>

#include "tools/memx-capsule/command.h"

namespace memx::tool {
namespace {

struct Arguments {
  std::string capsule;
  std::string folder;
  bool force = false;
};

Status extract(const Arguments& arguments) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(arguments.capsule));
  const auto existing = arguments.force ? sys::Existing::kReplace : sys::Existing::kRefuse;
  MEMX_TRY(suggest_force(extract_capsule(*capsule, arguments.folder, existing)));
  for (const StoredFile& file : capsule->files()) {
    say("{}: {}", (std::filesystem::path(arguments.folder) / file.path).string(),
        format_size(file.size()));
  }
  return {};
}

}  // namespace

Command add_extract(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* parser = app.add_subcommand("extract", "Restore a capsule's source, byte for byte");
  parser->add_option("FILE", arguments->capsule, "The capsule")->required();
  parser->add_option("-o,--output", arguments->folder, "The folder to write in, made if missing")
      ->type_name("DIR")
      ->required();
  parser->add_flag("--force", arguments->force, "Replace files that exist");
  return {parser, [arguments] { return extract(*arguments); }};
}

}  // namespace memx::tool
