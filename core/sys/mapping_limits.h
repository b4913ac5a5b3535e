// Settings under which a mapping costs something before it is touched.
#pragma once

#include <optional>
#include <string>

#include "core/status.h"

namespace memx::sys {

/// Plain data.
struct MappingLimit {
  /// As its user would write it.
  const char* setting;
  uint64_t total;
  /// What is not taken yet.
  uint64_t room;
};

/// On all mappings: `ulimit -v`.
std::optional<MappingLimit> address_limit();
/// On writable ones: the tighter of `ulimit -d` and vm.overcommit_memory=2. `root` holds proc/.
std::optional<MappingLimit> writable_limit(const std::string& root = "");
/// The one of those two that leaves less.
std::optional<MappingLimit> tightest_limit();

/// Ends the message of a refused mapping: "; ulimit -v leaves 3 MiB", or nothing without a limit.
std::string name_mapping_limits();

/// glibc reserves 64 MiB for each thread that calls malloc, for as long as there are addresses.
/// Under `ulimit -v` this keeps them to malloc_arena_share(), unless MALLOC_ARENA_MAX is set.
void restrain_malloc_arenas();
uint64_t malloc_arena_share();

}  // namespace memx::sys
