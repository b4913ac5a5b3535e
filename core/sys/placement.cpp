#include "core/sys/placement.h"

#include "core/text.h"

#include <fmt/core.h>
#include <numa.h>
#include <numaif.h>
#include <sched.h>

#include <climits>

namespace memx::sys {
namespace {

/// libnuma's own masks end the process if they cannot be allocated.
class Mask {
 public:
  static Mask of_nodes() { return Mask(numa_num_possible_nodes()); }
  static Mask of_cpus() { return Mask(numa_num_possible_cpus()); }
  Mask(const Mask&) = delete;

  bitmask* get() { return &mask_; }
  unsigned long* words() { return words_.data(); }
  /// For the policy calls, which ignore the last bit that they are told of.
  unsigned long bit_count() const { return mask_.size + 1; }
  bool has(unsigned bit) const { return numa_bitmask_isbitset(&mask_, bit) != 0; }

  std::vector<unsigned> members() const {
    std::vector<unsigned> bits;
    for (unsigned bit = 0; bit < mask_.size; ++bit) {
      if (has(bit)) bits.push_back(bit);
    }
    return bits;
  }

 private:
  explicit Mask(size_t bits) : words_(divide_up(bits, LONG_WIDTH)), mask_{bits, words_.data()} {}

  std::vector<unsigned long> words_;
  bitmask mask_;
};

/// The numbers in one of a node's files, with ranges such as "0-3" spelt out.
template <class Number>
std::optional<std::vector<Number>> numbers_of(int id, const char* name) {
  const auto list = text::read(fmt::format("/sys/devices/system/node/node{}/{}", id, name));
  if (!list.ok()) return std::nullopt;
  std::vector<Number> numbers;
  for (const std::string_view range : text::split(*list, ", \n")) {
    const std::optional<uint64_t> first = text::number(range.substr(0, range.find('-')));
    const std::optional<uint64_t> last = text::number(range.substr(range.find('-') + 1));
    if (!first || !last) return std::nullopt;
    for (uint64_t n = *first; n <= *last; ++n) numbers.push_back(static_cast<Number>(n));
  }
  return numbers;
}

/// Fills `nodes` with those that the policy names. Nothing if the call is refused.
std::optional<MemoryPolicy> read_policy(Mask& nodes) {
  // Older headers lack it.
  constexpr int kWeightedInterleave = 6;
  int mode = MPOL_DEFAULT;
  if (get_mempolicy(&mode, nodes.words(), nodes.bit_count(), nullptr, 0) != 0) return std::nullopt;
  if (nodes.members().empty()) return MemoryPolicy::kLocal;
  // Flags lie above the low byte.
  mode &= 0xff;
  return mode == MPOL_INTERLEAVE || mode == kWeightedInterleave ? MemoryPolicy::kInterleaved
                                                                : MemoryPolicy::kConfined;
}

}  // namespace

MemoryPolicy memory_policy() {
  Mask nodes = Mask::of_nodes();
  return read_policy(nodes).value_or(MemoryPolicy::kLocal);
}

// libnuma's helpers print when a call is refused or sysfs is hidden, exit when memory runs out, and
// in older versions numa_available() overlooks EPERM. So policies go through its bare wrappers, and
// the layout is read here.
std::vector<NumaNode> numa_nodes() {
  Mask allowed = Mask::of_nodes();
  Mask of_policy = Mask::of_nodes();
  const std::optional<MemoryPolicy> policy = read_policy(of_policy);
  if (!policy ||
      get_mempolicy(nullptr, allowed.words(), allowed.bit_count(), nullptr, MPOL_F_MEMS_ALLOWED) !=
          0 ||
      mbind(nullptr, 0, MPOL_DEFAULT, nullptr, 0, 0) != 0) {
    return {};
  }
  const bool anywhere = *policy == MemoryPolicy::kLocal;

  std::vector<NumaNode> nodes;
  for (int id = 0; id <= numa_max_node(); ++id) {
    if (numa_bitmask_isbitset(numa_nodes_ptr, id) == 0) continue;
    const auto cpus = numbers_of<unsigned>(id, "cpulist");
    const auto distances = numbers_of<int>(id, "distance");
    if (!cpus || !distances) return {};
    nodes.push_back({id, allowed.has(id) && (anywhere || of_policy.has(id)), *cpus, *distances});
  }
  for (const NumaNode& node : nodes) {
    if (node.distances.size() != nodes.size()) return {};
  }
  return nodes;
}

std::vector<unsigned> allowed_cpus() {
  Mask cpus = Mask::of_cpus();
  if (numa_sched_getaffinity(0, cpus.get()) < 0) return {};
  return cpus.members();
}

int current_cpu() { return ::sched_getcpu(); }

void prefer_node(MutableBytes range, int id) {
  Mask node = Mask::of_nodes();
  numa_bitmask_setbit(node.get(), id);
  mbind(range.data(), range.size(), MPOL_PREFERRED, node.words(), node.bit_count(), 0);
}

void run_on_cpus(const std::vector<unsigned>& cpus) {
  Mask mask = Mask::of_cpus();
  for (const unsigned cpu : cpus) numa_bitmask_setbit(mask.get(), cpu);
  numa_sched_setaffinity(0, mask.get());
}

}  // namespace memx::sys
