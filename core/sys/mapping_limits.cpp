#include "core/sys/mapping_limits.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>

#include "core/sys/thread.h"
#include "core/text.h"
#include "core/units.h"

namespace memx::sys {
namespace {

constexpr uint64_t kArenaSize = 64 * kMiB;

// Empty if it cannot be read.
std::string contents_of(const std::string& path) {
  Result<std::string> contents = text::read(path);
  return contents.ok() ? *std::move(contents) : "";
}

uint64_t kib_line(std::string_view lines, std::string_view key) {
  return text::keyed_number(lines, key).value_or(0) * kKiB;
}

std::optional<uint64_t> soft_limit(int resource) {
  rlimit limit{};
  if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

std::optional<MappingLimit> process_limit(int resource, const char* setting, const char* usage) {
  const std::optional<uint64_t> total = soft_limit(resource);
  if (!total) return {};
  return {{setting, *total, left_after(*total, kib_line(contents_of("/proc/self/status"), usage))}};
}

std::optional<MappingLimit> commit_limit(const std::string& root) {
  const auto setting = [&](const char* name) {
    return text::number(contents_of(root + "/proc/sys/vm/" + name)).value_or(0);
  };
  if (setting("overcommit_memory") != 2) return {};
  const std::string meminfo = contents_of(root + "/proc/meminfo");
  const uint64_t total = kib_line(meminfo, "CommitLimit");
  if (total == 0) return {};
  // The kernel keeps these from a process that has as many addresses as one with a heap.
  const uint64_t kept = (setting("admin_reserve_kbytes") + setting("user_reserve_kbytes")) * kKiB;
  return {{"vm.overcommit_memory=2", total,
           left_after(total, kib_line(meminfo, "Committed_AS") + kept)}};
}

std::optional<MappingLimit> tighter(std::optional<MappingLimit> a, std::optional<MappingLimit> b) {
  return !a || (b && b->room < a->room) ? b : a;
}

}  // namespace

std::optional<MappingLimit> address_limit() {
  return process_limit(RLIMIT_AS, "ulimit -v", "VmSize");
}

std::optional<MappingLimit> writable_limit(const std::string& root) {
  return tighter(process_limit(RLIMIT_DATA, "ulimit -d", "VmData"), commit_limit(root));
}

std::optional<MappingLimit> tightest_limit() { return tighter(address_limit(), writable_limit()); }

std::string name_mapping_limits() {
  std::string words;
  for (const std::optional<MappingLimit>& limit : {address_limit(), writable_limit()}) {
    if (limit) words += fmt::format("; {} leaves {}", limit->setting, format_size(limit->room));
  }
  return words;
}

uint64_t malloc_arena_share() {
  constexpr uint64_t kUsualArenasPerCore = 8;
  return std::min(round_down(soft_limit(RLIMIT_AS).value_or(0) / 16, kArenaSize),
                  kUsualArenasPerCore * allowed_cores() * kArenaSize);
}

void restrain_malloc_arenas() {
  if (!soft_limit(RLIMIT_AS) || std::getenv("MALLOC_ARENA_MAX") != nullptr) return;
  // The main arena reserves nothing.
  ::mallopt(M_ARENA_MAX, static_cast<int>(1 + malloc_arena_share() / kArenaSize));
}

}  // namespace memx::sys
