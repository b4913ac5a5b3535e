#include "core/sys/placement.h"

#include "core/sys/memory_policy.h"
#include "core/text.h"

#include <fmt/core.h>
#include <sched.h>

#include <array>
#include <climits>

namespace memx::sys {
namespace {

/// A set of numbers as the kernel takes it.
template <unsigned kBits>
class Mask {
 public:
  unsigned long* words() { return words_.data(); }
  cpu_set_t* as_cpu_set() { return reinterpret_cast<cpu_set_t*>(words_.data()); }
  /// For the policy calls, which ignore the last bit that they are told of.
  static unsigned long bit_count() { return kBits + 1; }

  bool has(unsigned bit) const {
    return bit < kBits && (words_[bit / LONG_WIDTH] >> bit % LONG_WIDTH & 1) != 0;
  }

  void add(unsigned bit) {
    if (bit < kBits) words_[bit / LONG_WIDTH] |= 1UL << bit % LONG_WIDTH;
  }

  std::vector<unsigned> members() const {
    std::vector<unsigned> bits;
    for (unsigned bit = 0; bit < kBits; ++bit) {
      if (has(bit)) bits.push_back(bit);
    }
    return bits;
  }

 private:
  std::array<unsigned long, kBits / LONG_WIDTH> words_{};
};

// The most that Linux can be configured for.
using NodeMask = Mask<1024>;
using CpuMask = Mask<8192>;

/// The numbers in a file about nodes, with ranges such as "0-3" spelt out.
template <class Number>
std::optional<std::vector<Number>> numbers_in(const std::string& name) {
  const auto list = text::read("/sys/devices/system/node/" + name);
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
std::optional<MemoryPolicy> read_policy(NodeMask& nodes) {
  // Older headers lack it.
  constexpr int kWeightedInterleave = 6;
  int mode = MPOL_DEFAULT;
  if (get_mempolicy(&mode, nodes.words(), NodeMask::bit_count(), nullptr, 0) != 0)
    return std::nullopt;
  if (nodes.members().empty()) return MemoryPolicy::kLocal;
  // Flags lie above the low byte.
  mode &= 0xff;
  return mode == MPOL_INTERLEAVE || mode == kWeightedInterleave ? MemoryPolicy::kInterleaved
                                                                : MemoryPolicy::kConfined;
}

}  // namespace

MemoryPolicy memory_policy() {
  NodeMask nodes;
  return read_policy(nodes).value_or(MemoryPolicy::kLocal);
}

std::vector<NumaNode> numa_nodes() {
  NodeMask allowed;
  NodeMask of_policy;
  const std::optional<MemoryPolicy> policy = read_policy(of_policy);
  if (!policy ||
      get_mempolicy(nullptr, allowed.words(), NodeMask::bit_count(), nullptr,
                    MPOL_F_MEMS_ALLOWED) != 0 ||
      mbind(nullptr, 0, MPOL_DEFAULT, nullptr, 0) != 0) {
    return {};
  }
  const bool anywhere = *policy == MemoryPolicy::kLocal;

  const auto online = numbers_in<int>("online");
  if (!online) return {};
  std::vector<NumaNode> nodes;
  for (const int id : *online) {
    const auto cpus = numbers_in<unsigned>(fmt::format("node{}/cpulist", id));
    const auto distances = numbers_in<int>(fmt::format("node{}/distance", id));
    if (!cpus || !distances) return {};
    nodes.push_back({id, allowed.has(id) && (anywhere || of_policy.has(id)), *cpus, *distances});
  }
  for (const NumaNode& node : nodes) {
    if (node.distances.size() != nodes.size()) return {};
  }
  return nodes;
}

std::vector<unsigned> allowed_cpus() {
  CpuMask cpus;
  if (::sched_getaffinity(0, sizeof cpus, cpus.as_cpu_set()) != 0) return {};
  return cpus.members();
}

int current_cpu() { return ::sched_getcpu(); }

void prefer_node(MutableBytes range, int id) {
  NodeMask node;
  node.add(id);
  mbind(range.data(), range.size(), MPOL_PREFERRED, node.words(), NodeMask::bit_count());
}

void run_on_cpus(const std::vector<unsigned>& cpus) {
  CpuMask mask;
  for (const unsigned cpu : cpus) mask.add(cpu);
  ::sched_setaffinity(0, sizeof mask, mask.as_cpu_set());
}

}  // namespace memx::sys
