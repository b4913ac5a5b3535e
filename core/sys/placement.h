// NUMA nodes and CPUs, by the kernel's own numbers. Nothing here prints.
#pragma once

#include <vector>

#include "core/units.h"

namespace memx::sys {

struct NumaNode {
  int id = 0;
  /// Whether it has memory that the calling thread may use, and its policy does not pass over.
  bool usable = false;
  std::vector<unsigned> cpus;
  /// To each node, in the order of the list that this one is in.
  std::vector<int> distances;
};

/// What the calling thread's memory policy, which `numactl` sets, asks of the usable nodes.
enum class MemoryPolicy {
  /// Nothing: memory is best near its user.
  kLocal,
  /// That memory comes from them, always or while they have room.
  kConfined,
  kInterleaved,
};
MemoryPolicy memory_policy();

/// Every node. None where memory policies are refused or the layout cannot be read.
std::vector<NumaNode> numa_nodes();

/// The CPUs that the calling thread may run on, in order.
std::vector<unsigned> allowed_cpus();

/// Negative if unknown.
int current_cpu();

/// Later allocations in the page-aligned range come from that node while it has room. A hint.
void prefer_node(MutableBytes range, int id);

/// Keeps the calling thread on those CPUs, if the kernel lets it. A hint.
void run_on_cpus(const std::vector<unsigned>& cpus);

}  // namespace memx::sys
