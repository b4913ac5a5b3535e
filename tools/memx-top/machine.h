// The machine's memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace memx::top {

struct Memory {
  uint64_t total_bytes = 0;
  uint64_t used_bytes = 0;
};

/// The shares of the last ten seconds in which some tasks, or all, were stalled for memory.
struct Pressure {
  double some = 0;
  double full = 0;
};

/// A NUMA node or a GPU.
struct Device {
  unsigned id = 0;
  std::string name;
  Memory memory;
};

/// Page cache that the kernel can drop does not count as used.
struct Machine {
  Memory memory;
  /// The tightest limit on the caller's cgroups, if that is below the machine's memory.
  std::optional<Memory> cgroup;
  std::optional<Pressure> pressure;
  std::vector<Device> nodes;
  std::vector<Device> gpus;
};

/// All but the GPUs, without what cannot be read. `root` goes before every absolute path.
Machine read_machine(const std::string& root = "");

}  // namespace memx::top
