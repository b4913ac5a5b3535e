#include <filesystem>
#include <fstream>
#include "core/host/memory_facts.h"
#include "tests/fuzz/target.h"

namespace memx::test {
namespace {

// The input is these files, with a form feed after each.
constexpr const char* kFiles[] = {
    "proc/meminfo",     "proc/self/cgroup",         "proc/self/mountinfo",
    "cg/a/memory.max",  "cg/a/memory.high",         "cg/a/memory.current",
    "cg/a/memory.stat", "cg/memory.limit_in_bytes", "cg/memory.usage_in_bytes",
    "cg/memory.stat",
};

// Stands for "/".
class Root {
 public:
  Root() {
    MEMX_CHECK(::mkdtemp(path.data()) != nullptr);
    std::filesystem::create_directories(path + "/proc/self");
    std::filesystem::create_directories(path + "/cg/a");
  }
  Root(const Root&) = delete;
  ~Root() {
    std::error_code left_behind;
    std::filesystem::remove_all(path, left_behind);
  }

  std::string path = std::filesystem::temp_directory_path() / "memx-fuzz-XXXXXX";
};

}  // namespace

// The kernel's text about memory and cgroups.
void fuzz(Bytes input) {
  static const Root root;
  std::string_view rest = as_text(input);
  for (const char* name : kFiles) {
    const std::string_view contents = rest.substr(0, rest.find('\f'));
    const std::string path = root.path + "/" + name;
    // Some file systems flush a file that is truncated and written again.
    std::filesystem::remove(path);
    if (!contents.empty()) std::ofstream(path) << contents;
    rest.remove_prefix(std::min(rest.size(), contents.size() + 1));
  }
  // A made-up mount point must not lead the probe to this machine's own files.
  const Cgroups cgroups = *Cgroups::find(root.path);
  for (const auto* folders : {&cgroups.v1, &cgroups.v2}) {
    for (const std::string& folder : *folders) {
      if (!folder.starts_with(root.path + "/") || folder.find("..") != folder.npos) return;
    }
  }
  const Result<MemoryFacts> facts = MemoryProbe(root.path).read();
  if (!facts.ok()) return;
  MEMX_CHECK(facts->available <= facts->limit);
  MEMX_CHECK(default_budget(*facts, 0) <= std::max<uint64_t>(facts->limit, 16 * kMiB));
}

}  // namespace memx::test
