#include "core/host/memory_facts.h"

#include <sys/stat.h>

#include <algorithm>
#include <limits>

#include "core/budget.h"
#include "core/sys/mapping_limits.h"
#include "core/text.h"
#include "core/units.h"

namespace memx {
namespace {

constexpr uint64_t kUnlimited = std::numeric_limits<uint64_t>::max();
constexpr uint64_t kLeastHeadroom = 64 * kMiB;
constexpr uint64_t kMostHeadroom = 4 * kGiB;

/// What a cgroup version calls its usage file and its lines of memory.stat.
struct Names {
  std::string_view usage, inactive, active, mapped, dirty, writeback;
};
constexpr Names kV1Names = {"memory.usage_in_bytes", "total_inactive_file", "total_active_file",
                            "total_mapped_file",     "total_dirty",         "total_writeback"};
constexpr Names kV2Names = {"memory.current", "inactive_file", "active_file",
                            "file_mapped",    "file_dirty",    "file_writeback"};

std::string without_final_slash(std::string path) {
  if (path.ends_with('/')) path.pop_back();
  return path;
}

/// `otherwise` if the file is missing or says "max".
Result<uint64_t> read_number(const std::string& folder, std::string_view name, uint64_t otherwise) {
  MEMX_ASSIGN(const std::string value, text::read_if_present(fmt::format("{}/{}", folder, name)));
  return text::number(value).value_or(otherwise);
}

// Active cache counts too, or a model that was read twice would leave no budget. Active pages that
// are mapped do not: they are the program's code, and taking their room would make it thrash.
uint64_t droppable_cache(std::string_view stat, const Names& names) {
  const auto line = [&](std::string_view key) { return text::keyed_number(stat, key).value_or(0); };
  const uint64_t cache = line(names.inactive) + left_after(line(names.active), line(names.mapped));
  return left_after(cache, line(names.dirty) + line(names.writeback));
}

Status apply_limit(uint64_t limit, const std::string& folder, const Names& names,
                   MemoryFacts& facts) {
  // Version 1 writes "no limit" as a number near 2^63.
  if (limit >= kUnlimited / 4) return {};
  MEMX_ASSIGN(const std::string stat, text::read_if_present(folder + "/memory.stat"));
  MEMX_ASSIGN(const uint64_t usage, read_number(folder, names.usage, 0));
  const uint64_t in_use = left_after(usage, droppable_cache(stat, names));
  facts.limit = std::min(facts.limit, limit);
  facts.available = std::min(facts.available, left_after(limit, in_use));
  return {};
}

Status apply_v1(const std::vector<std::string>& folders, MemoryFacts& facts) {
  for (const std::string& folder : folders) {
    MEMX_ASSIGN(uint64_t limit, read_number(folder, "memory.limit_in_bytes", kUnlimited));
    if (&folder == &folders.back()) {
      // The only sign of a limit on an ancestor that a container cannot see.
      MEMX_ASSIGN(const std::string stat, text::read_if_present(folder + "/memory.stat"));
      limit =
          std::min(limit, text::keyed_number(stat, "hierarchical_memory_limit").value_or(limit));
    }
    MEMX_TRY(apply_limit(limit, folder, kV1Names, facts));
  }
  return {};
}

Status apply_v2(const std::vector<std::string>& folders, MemoryFacts& facts) {
  for (const std::string& folder : folders) {
    MEMX_ASSIGN(const uint64_t max, read_number(folder, "memory.max", kUnlimited));
    MEMX_ASSIGN(const uint64_t high, read_number(folder, "memory.high", kUnlimited));
    MEMX_TRY(apply_limit(std::min(max, high), folder, kV2Names, facts));
  }
  return {};
}

Result<MemoryFacts> read_machine(const std::string& path) {
  MEMX_ASSIGN(const std::string meminfo, text::read(path));
  const std::optional<uint64_t> total = text::keyed_number(meminfo, "MemTotal");
  const std::optional<uint64_t> available = text::keyed_number(meminfo, "MemAvailable");
  if (!total || !available) return fail(EIO, "{}: lacks MemTotal or MemAvailable", path);
  return MemoryFacts{*total * kKiB, std::min(*total, *available) * kKiB};
}

}  // namespace

MemoryProbe::MemoryProbe(std::string root)
    : root_(without_final_slash(std::move(root))), cgroups_(Cgroups::find(root_)) {}

Result<MemoryFacts> MemoryProbe::read() const {
  MEMX_TRY(cgroups_.status());
  MEMX_ASSIGN(MemoryFacts facts, read_machine(root_ + "/proc/meminfo"));
  MEMX_TRY(apply_v1(cgroups_->v1, facts));
  MEMX_TRY(apply_v2(cgroups_->v2, facts));
  if (const std::optional<sys::MappingLimit> writable = sys::writable_limit(root_)) {
    facts.limit = std::min(facts.limit, writable->total);
    facts.available = std::min(facts.available, writable->room);
    facts.counts_mappings = true;
  }
  return facts;
}

uint64_t MemoryProbe::limited_group() const {
  if (!cgroups_.ok()) return 0;
  for (const auto* folders : {&cgroups_->v1, &cgroups_->v2}) {
    for (const std::string& folder : *folders) {
      for (const char* name : {"memory.limit_in_bytes", "memory.max", "memory.high"}) {
        const Result<uint64_t> limit = read_number(folder, name, kUnlimited);
        struct stat group{};
        if (limit.ok() && *limit < kUnlimited / 4 && ::stat(folder.c_str(), &group) == 0) {
          return group.st_ino;
        }
      }
    }
  }
  return 0;
}

uint64_t headroom(MemoryFacts facts) {
  return std::min(std::clamp(facts.limit / 10, kLeastHeadroom, kMostHeadroom), facts.limit / 4);
}

uint64_t within_reach(MemoryFacts facts, uint64_t used_by_memx) {
  return std::min(used_by_memx + facts.available, facts.limit);
}

uint64_t default_budget(MemoryFacts facts, uint64_t used_by_memx) {
  return std::max(left_after(within_reach(facts, used_by_memx), headroom(facts)), kMinimumBudget);
}

}  // namespace memx
