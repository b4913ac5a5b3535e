// How much memory the process may have, and the budget that follows from it.
#pragma once

#include "core/host/cgroups.h"

namespace memx {

struct MemoryFacts {
  /// RAM, or the tightest cgroup limit. memory.high and sys::writable_limit() count as limits.
  uint64_t limit = 0;
  /// The least of MemAvailable and of each limited group's limit less its usage. File cache that
  /// the kernel can drop at once is not usage.
  uint64_t available = 0;
  /// A limit on writable mappings is in force.
  bool counts_mappings = false;
};

/// Thread-safe.
class MemoryProbe {
 public:
  /// Finds the process's cgroups, once. `root` is the folder that holds proc/ and sys/.
  explicit MemoryProbe(std::string root = "/");

  Result<MemoryFacts> read() const;
  /// Names the nearest cgroup that has a limit on memory: its inode, or 0 if there is none.
  uint64_t limited_group() const;

 private:
  std::string root_;
  Result<Cgroups> cgroups_;
};

/// What memx leaves free for the rest of the process, and for others.
uint64_t headroom(MemoryFacts facts);
/// What memx would have if it took all that is available.
uint64_t within_reach(MemoryFacts facts, uint64_t used_by_memx);

/// What is within reach, less headroom; at least 16 MiB. Other processes may share
/// the limit, so compute it again from fresh facts as memory is taken.
uint64_t default_budget(MemoryFacts facts, uint64_t used_by_memx);

}  // namespace memx
