#pragma once

#include "core/host/numa.h"

namespace memx::test {

/// A machine with that many nodes. The real CPUs are dealt out to them, from the last node down.
/// The kernel knows none of the nodes, and so ignores what is asked of it for them.
inline Numa made_up_nodes(size_t count, sys::MemoryPolicy policy = sys::MemoryPolicy::kLocal) {
  constexpr int kFirstId = 900;
  std::vector<sys::NumaNode> nodes;
  nodes.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    nodes.push_back({kFirstId + static_cast<int>(i), true, {}, std::vector<int>(count, 20)});
  }
  const std::vector<unsigned> cpus = sys::allowed_cpus();
  for (size_t i = 0; i < cpus.size(); ++i) nodes[count - 1 - i % count].cpus.push_back(cpus[i]);
  return {nodes, cpus, policy};
}

}  // namespace memx::test
