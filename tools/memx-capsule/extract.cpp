#include "capsule/extract.h"

#include <filesystem>

#include "tools/memx-capsule/commands.h"
#include "tools/memx-capsule/interrupts.h"

namespace memx::tool {

Status extract(const Options& options, Console& console) {
  MEMX_ASSIGN(const auto capsule, Capsule::open(options.path));
  catch_interrupts();
  MEMX_TRY(suggest_force(
      extract_capsule(*capsule, options.output, options.existing(), console.progress())));
  Json files = Json::array();
  for (const StoredFile& file : capsule->files()) {
    const std::string path = std::filesystem::path(options.output) / file.path;
    console.say("{}: {}", path, format_size(file.size()));
    files.push_back({{"path", path}, {"bytes", file.size()}});
  }
  console.record({{"files", files}});
  return {};
}

}  // namespace memx::tool
