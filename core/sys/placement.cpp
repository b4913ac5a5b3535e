#include "core/sys/placement.h"

#include <fmt/core.h>
#include <numa.h>
#include <numaif.h>
#include <sched.h>
#include <unistd.h>

#include <memory>

namespace memx::sys {
namespace {

using Mask = std::unique_ptr<bitmask, void (*)(bitmask*)>;

Mask node_mask() { return {numa_allocate_nodemask(), numa_bitmask_free}; }
Mask cpu_mask() { return {numa_allocate_cpumask(), numa_bitmask_free}; }

bool has(const Mask& mask, int bit) { return numa_bitmask_isbitset(mask.get(), bit) != 0; }

std::vector<unsigned> members(const Mask& mask) {
  std::vector<unsigned> bits;
  for (unsigned bit = 0; bit < mask->size; ++bit) {
    if (numa_bitmask_isbitset(mask.get(), bit) != 0) bits.push_back(bit);
  }
  return bits;
}

// The policy calls ignore the last bit that they are told of.
unsigned long bit_count(const Mask& mask) { return mask->size + 1; }

bool can_read(int id, const char* name) {
  return ::access(fmt::format("/sys/devices/system/node/node{}/{}", id, name).c_str(), R_OK) == 0;
}

}  // namespace

// libnuma's helpers print when a call is refused or sysfs is hidden, and in older versions
// numa_available() overlooks EPERM. So policies go through its bare wrappers, and sysfs is checked
// before it is asked for the layout.
std::vector<NumaNode> numa_nodes() {
  const Mask allowed = node_mask();
  const Mask of_policy = node_mask();
  int policy = MPOL_DEFAULT;
  if (get_mempolicy(nullptr, allowed->maskp, bit_count(allowed), nullptr, MPOL_F_MEMS_ALLOWED) !=
          0 ||
      get_mempolicy(&policy, of_policy->maskp, bit_count(of_policy), nullptr, 0) != 0 ||
      mbind(nullptr, 0, MPOL_DEFAULT, nullptr, 0, 0) != 0) {
    return {};
  }
  // A range's policy would override `numactl --membind`. Flags lie above the low byte.
  const bool bound = (policy & 0xff) == MPOL_BIND;

  std::vector<NumaNode> nodes;
  for (int id = 0; id <= numa_max_node(); ++id) {
    if (numa_bitmask_isbitset(numa_nodes_ptr, id) == 0) continue;
    const Mask cpus = cpu_mask();
    if (!can_read(id, "cpumap") || !can_read(id, "distance") ||
        numa_node_to_cpus(id, cpus.get()) != 0) {
      return {};
    }
    nodes.push_back({id, has(allowed, id) && (!bound || has(of_policy, id)), members(cpus), {}});
  }
  for (NumaNode& from : nodes) {
    for (const NumaNode& to : nodes) from.distances.push_back(numa_distance(from.id, to.id));
  }
  return nodes;
}

std::vector<unsigned> allowed_cpus() {
  const Mask cpus = cpu_mask();
  if (numa_sched_getaffinity(0, cpus.get()) < 0) return {};
  return members(cpus);
}

int current_cpu() { return ::sched_getcpu(); }

void prefer_node(MutableBytes range, int id) {
  const Mask node = node_mask();
  numa_bitmask_setbit(node.get(), id);
  mbind(range.data(), range.size(), MPOL_PREFERRED, node->maskp, bit_count(node), 0);
}

void run_on_cpus(const std::vector<unsigned>& cpus) {
  const Mask mask = cpu_mask();
  for (const unsigned cpu : cpus) numa_bitmask_setbit(mask.get(), cpu);
  numa_sched_setaffinity(0, mask.get());
}

}  // namespace memx::sys
