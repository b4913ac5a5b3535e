#include <fmt/core.h>

#include <map>

#include "capsule/printable.h"
#include "tools/memx-top/diagnosis.h"
#include "tools/memx-top/fields.h"
#include "tools/memx-top/formats.h"

namespace memx::top {
namespace {

/// A label's value has to be valid UTF-8, and ends up on someone's screen.
std::string label(std::string_view name, std::string_view value) {
  std::string quoted;
  for (const char letter : printable(value)) {
    if (letter == '\\' || letter == '"') quoted += '\\';
    quoted += letter;
  }
  return fmt::format("{}=\"{}\"", name, quoted);
}

double in_seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

/// Gathers series by metric, since each metric's lines have to stand together.
class Exposition {
 public:
  template <class Number>
  void add(const std::string& name, std::string_view type, std::string_view help,
           std::string_view labels, Number value, std::string_view suffix = "") {
    std::string& lines = metrics_[name];
    if (lines.empty())
      lines = fmt::format("# HELP memx_{0} {1}\n# TYPE memx_{0} {2}\n", name, help, type);
    lines += labels.empty() ? fmt::format("memx_{}{} {}\n", name, suffix, value)
                            : fmt::format("memx_{}{}{{{}}} {}\n", name, suffix, labels, value);
  }

  template <class Number>
  void gauge(std::string_view name, std::string_view help, std::string_view labels, Number value) {
    add(std::string(name), "gauge", help, labels, value);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, lines] : metrics_) all += lines;
    return all;
  }

 private:
  std::map<std::string, std::string> metrics_;
};

void add_machine(Exposition& out, const Machine& machine) {
  const auto add = [&](std::string_view scope, unsigned id, Memory memory) {
    const std::string labels = fmt::format(R"(scope="{}",id="{}")", scope, id);
    out.gauge("machine_memory_bytes", "The memory of the machine, its cgroup, a node or a GPU.",
              labels, memory.total_bytes);
    out.gauge("machine_memory_used_bytes", "The part of that memory which is in use.", labels,
              memory.used_bytes);
  };
  add("host", 0, machine.memory);
  if (machine.cgroup) add("cgroup", 0, *machine.cgroup);
  for (const Device& node : machine.nodes) add("node", node.id, node.memory);
  for (const Device& gpu : machine.gpus) add("gpu", gpu.id, gpu.memory);
  if (!machine.pressure) return;
  constexpr std::string_view kHelp = "The share of ten seconds in which tasks stalled for memory.";
  out.gauge("machine_pressure_ratio", kHelp, label("tasks", "some"), machine.pressure->some);
  out.gauge("machine_pressure_ratio", kHelp, label("tasks", "full"), machine.pressure->full);
}

template <class Struct>
void add_field(Exposition& out, std::string_view prefix, const Field<Struct>& field,
               const Struct& values, const std::string& labels) {
  constexpr std::string_view kTime = "nanoseconds";
  std::string name = fmt::format("{}{}", prefix, field.name);
  const uint64_t value = values.*field.member;
  if (name.ends_with(kTime)) {
    name.resize(name.size() - kTime.size());
    out.add(name + "seconds_total", "counter", field.help, labels, in_seconds(value));
  } else if (field.is_counter) {
    out.add(name + "_total", "counter", field.help, labels, value);
  } else {
    out.gauge(name, field.help, labels, value);
  }
}

void add_histogram(Exposition& out, const watch::Totals& totals, const std::string& labels) {
  const auto add = [&](std::string_view suffix, std::string_view all_labels, auto value) {
    out.add("stall_duration_seconds", "histogram", "How long threads waited for a page.",
            all_labels, value, suffix);
  };
  uint64_t count = 0;
  uint64_t last_limit = 0;
  for (const watch::Bucket& bucket : std::span(totals.buckets).first(totals.bucket_count)) {
    count += bucket.count;
    // Every bucket is a series to store, so only limits that double are kept.
    const uint64_t limit = bucket.limit_nanoseconds;
    if (limit == UINT64_MAX || limit / 2 < std::max<uint64_t>(last_limit, 1)) continue;
    add("_bucket", fmt::format(R"({},le="{}")", labels, in_seconds(limit)), count);
    last_limit = limit;
  }
  add("_bucket", labels + R"(,le="+Inf")", count);
  add("_sum", labels, in_seconds(totals.stall_nanoseconds));
  add("_count", labels, count);
}

void add_split(Exposition& out, const std::string& prefix, const watch::Split& split,
               const std::string& labels) {
  for (const auto& [place, member] : kPlaces) {
    out.gauge(prefix + "logical_bytes", "Pages at their plain size, by the place that they are in.",
              labels + "," + label("place", place), split.*member);
  }
  out.gauge(prefix + "encoded_bytes", "What the pages in the pool and on disk take there.", labels,
            split.encoded_bytes);
}

void add_areas(Exposition& out, const std::vector<watch::Area>& areas, const std::string& labels) {
  // Names may repeat, and series may not.
  std::map<std::string, size_t> namesakes;
  for (const watch::Area& area : areas) {
    std::string own = fmt::format("{},{},{}", labels, label("kind", name_of(area.kind)),
                                  label("name", area.name.view()));
    own += fmt::format(R"(,index="{}")", namesakes[own]++);
    for (const auto& field : fields_of(area.kind)) add_field(out, "area_", field, area, own);
    add_split(out, "area_", area.split, own);
  }
}

void add_process(Exposition& out, const Process& process) {
  const watch::Totals& totals = process.figures.totals;
  const std::string labels =
      fmt::format(R"(pid="{}",{})", process.pid, label("process", process.name));
  out.gauge("process_info", "The back ends that a process uses.",
            fmt::format("{},{},{}", labels, label("fault_backend", totals.fault_backend.view()),
                        label("io_engine", totals.io_engine.view())),
            1);
  for (const auto& field : kTotals) add_field(out, "", field, totals, labels);
  out.gauge("sufficient_budget_bytes", "A budget in which all that it has touched stays resident.",
            labels, sufficient_budget(process));
  std::map<uint64_t, uint64_t> by_node;
  for (const watch::Placement& place : std::span(totals.placements).first(totals.placement_count)) {
    by_node[place.node] += place.bytes;
  }
  for (const auto& [node, bytes] : by_node) {
    out.gauge("pool_node_bytes", "The pool's memory on a NUMA node.",
              fmt::format(R"({},node="{}")", labels, node), bytes);
  }
  add_histogram(out, totals, labels);
  add_split(out, "", totals.split, labels);
  add_areas(out, process.figures.areas, labels);
}

}  // namespace

std::string to_prometheus(const Sample& sample) {
  Exposition out;
  add_machine(out, sample.machine);
  out.gauge("processes", "Processes that use memx and may be inspected.", "",
            sample.processes.size());
  out.gauge("skipped_processes",
            "Processes whose counters are torn, damaged or of another version.", "",
            sample.skipped.size());
  for (const Process& process : sample.processes) add_process(out, process);
  return out.text();
}

}  // namespace memx::top
