#include "tools/memx-top/machine.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "core/host/memory_facts.h"
#include "core/text.h"
#include "core/units.h"

namespace memx::top {
namespace {

std::string read_or_empty(const std::string& path) {
  Result<std::string> contents = text::read(path);
  return contents.ok() ? *std::move(contents) : std::string();
}

/// The word after `key`, among words that any of `separators` divide.
std::string_view after(std::string_view text, std::string_view separators, std::string_view key) {
  const std::vector<std::string_view> words = text::split(text, separators);
  const auto found = std::ranges::find(words, key);
  return words.end() - found >= 2 ? found[1] : std::string_view();
}

uint64_t size_in(std::string_view meminfo, std::string_view key) {
  return text::number(after(meminfo, ": \n", key)).value_or(0) * kKiB;
}

// The lines are "some avg10=1.23 avg60=..." and "full avg10=...".
std::optional<Pressure> parse_pressure(std::string_view file) {
  const std::vector<std::string_view> lines = text::split(file, "\n");
  if (lines.size() < 2) return std::nullopt;
  const auto share = [](std::string_view line) {
    const std::string_view word = after(line, " =", "avg10");
    double percent = 0;
    std::from_chars(word.begin(), word.end(), percent);
    return percent / 100;
  };
  return Pressure{share(lines[0]), share(lines[1])};
}

std::vector<Device> read_nodes(const std::string& folder) {
  constexpr std::string_view kPrefix = "node";
  std::vector<Device> nodes;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    const std::optional<uint64_t> id = text::number(name.substr(kPrefix.size()));
    const std::string meminfo = read_or_empty(entry.path() / "meminfo");
    const uint64_t total = size_in(meminfo, "MemTotal");
    if (!id || total == 0) continue;
    const uint64_t available = size_in(meminfo, "MemFree") + size_in(meminfo, "Active(file)") +
                               size_in(meminfo, "Inactive(file)") +
                               size_in(meminfo, "SReclaimable");
    nodes.push_back({static_cast<unsigned>(*id), {}, {total, left_after(total, available)}});
  }
  std::ranges::sort(nodes, {}, &Device::id);
  return nodes;
}

}  // namespace

Machine read_machine(const std::string& root) {
  Machine machine;
  const std::string meminfo = read_or_empty(root + "/proc/meminfo");
  const uint64_t total = size_in(meminfo, "MemTotal");
  machine.memory = {total, left_after(total, size_in(meminfo, "MemAvailable"))};
  if (const Result<MemoryFacts> facts = MemoryProbe(root).read();
      facts.ok() && facts->limit < total) {
    machine.cgroup = {facts->limit, left_after(facts->limit, facts->available)};
  }
  machine.pressure = parse_pressure(read_or_empty(root + "/proc/pressure/memory"));
  machine.nodes = read_nodes(root + "/sys/devices/system/node");
  return machine;
}

}  // namespace memx::top
