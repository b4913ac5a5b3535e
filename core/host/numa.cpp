#include "core/host/numa.h"

#include <algorithm>

#include "core/text.h"

namespace memx {
namespace {

// As many as Node can number.
constexpr size_t kMostNodes = 256;

std::optional<uint64_t> last_cpu_of(pid_t tid) {
  const Result<std::string> stat = text::read(fmt::format("/proc/self/task/{}/stat", tid));
  if (!stat.ok()) return std::nullopt;
  // The CPU is field 39. Field 2, the name, may hold spaces and brackets, so count from its end.
  constexpr size_t kCpuField = 39 - 3;
  const auto fields = text::split(std::string_view(*stat).substr(stat->rfind(')') + 1), " ");
  return fields.size() > kCpuField ? text::number(fields[kCpuField]) : std::nullopt;
}

}  // namespace

Numa Numa::probe() { return {sys::numa_nodes(), sys::allowed_cpus(), sys::memory_policy()}; }

Numa::Numa(const std::vector<sys::NumaNode>& machine, const std::vector<unsigned>& allowed_cpus,
           sys::MemoryPolicy policy)
    : policy_(policy) {
  std::vector<size_t> usable;
  for (size_t i = 0; i < machine.size() && usable.size() < kMostNodes; ++i) {
    if (!machine[i].usable) continue;
    usable.push_back(i);
    nodes_.push_back({machine[i].id, {}});
  }
  if (usable.empty()) {
    nodes_.emplace_back();
  } else {
    for (const sys::NumaNode& home : machine) {
      const auto nearest = std::ranges::min_element(usable, {}, [&](size_t candidate) {
        return &machine[candidate] == &home ? -1 : home.distances[candidate];
      });
      for (const unsigned cpu : home.cpus) {
        if (cpu >= cpu_nodes_.size()) cpu_nodes_.resize(cpu + 1);
        cpu_nodes_[cpu] = static_cast<Node>(nearest - usable.begin());
      }
    }
  }
  for (const unsigned cpu : allowed_cpus) {
    nodes_[static_cast<size_t>(node_of_cpu(cpu))].allowed_cpus.push_back(cpu);
  }
}

Node Numa::node_of_thread(pid_t tid) const {
  if (node_count() == 1) return Node{0};
  const std::optional<uint64_t> cpu = last_cpu_of(tid);
  return cpu ? node_of_cpu(*cpu) : current_node();
}

Node Numa::current_node() const {
  return node_count() == 1 ? Node{0} : node_of_cpu(sys::current_cpu());
}

void Numa::place(MutableBytes range, Node node) const {
  if (node_count() == 1 || policy_ == sys::MemoryPolicy::kConfined) return;
  sys::prefer_node(range, member(node).kernel_id);
}

void Numa::run_on(Node node) const {
  if (node_count() > 1 && cores_of(node) > 0) sys::run_on_cpus(member(node).allowed_cpus);
}

void Numa::run_apart_from(pid_t tid, Node node) const {
  std::vector<unsigned> cpus = member(node).allowed_cpus;
  if (tid != 0 && cpus.size() > 1) {
    if (const std::optional<uint64_t> taken = last_cpu_of(tid)) std::erase(cpus, *taken);
  }
  if (!cpus.empty()) sys::run_on_cpus(cpus);
}

std::optional<int> Numa::only_node() const {
  const auto has_cpus = [](const Member& node) { return !node.allowed_cpus.empty(); };
  if (std::ranges::count_if(nodes_, has_cpus) != 1) return std::nullopt;
  return std::ranges::find_if(nodes_, has_cpus)->kernel_id;
}

unsigned Numa::cores_of(Node node) const {
  return static_cast<unsigned>(member(node).allowed_cpus.size());
}

const Numa::Member& Numa::member(Node node) const {
  MEMX_CHECK(static_cast<size_t>(node) < nodes_.size());
  return nodes_[static_cast<size_t>(node)];
}

Node Numa::node_of_cpu(uint64_t cpu) const {
  return cpu < cpu_nodes_.size() ? cpu_nodes_[cpu] : Node{0};
}

}  // namespace memx
