#include "tools/memx-top/sampler.h"

#include <algorithm>

#include "core/sys/thread_time.h"
#include "core/text.h"
#include "core/watch/block.h"
#include "tools/memx-top/nvml.h"

namespace memx::top {
namespace {

constexpr size_t kLongestHistory = 300;

std::string read_about(int pid, std::string_view file) {
  Result<std::string> contents = text::read(fmt::format("/proc/{}/{}", pid, file));
  return contents.ok() ? *std::move(contents) : std::string();
}

std::string name_of_process(int pid) {
  std::string name = read_about(pid, "comm");
  if (name.ends_with('\n')) name.pop_back();
  return name;
}

/// Without the program's folder.
std::string command_of(int pid) {
  constexpr size_t kLongest = 1024;
  std::string command = read_about(pid, "cmdline");
  command.erase(0, command.rfind('/', command.find('\0')) + 1);
  command.resize(std::min(command.size(), kLongest));
  std::ranges::replace(command, '\0', ' ');
  return std::string(text::trim(command));
}

struct Standing {
  /// In the process's own namespace.
  uint64_t pid;
  bool stopped;
};

Standing standing_of(int pid) {
  Standing standing{static_cast<uint64_t>(pid), false};
  const std::string status = read_about(pid, "status");
  for (const std::string_view line : text::split(status, "\n")) {
    const std::vector<std::string_view> words = text::split(line, " \t");
    if (words.size() < 2) continue;
    if (words[0] == "NSpid:") standing.pid = text::number(words.back()).value_or(pid);
    if (words[0] == "State:") standing.stopped = words[1] == "T";
  }
  return standing;
}

/// ENOENT if the process has gone, or holds only the blocks of others, as a watcher does.
Result<watch::Figures> read_own_block(std::span<const std::string> paths, uint64_t own_pid) {
  Status failure = fail(ENOENT, "no block");
  for (const std::string& path : paths) {
    const Result<sys::File> file = sys::open_shared_block(path, watch::kBlockName);
    Result<watch::Figures> figures = file.ok() ? watch::read_block(*file) : file.status();
    if (figures.ok() && figures->totals.pid == own_pid) return figures;
    if (!figures.ok() && figures.status().code() != ENOENT) failure = figures.status();
  }
  return failure;
}

void continue_from(const Process& earlier, Process& process) {
  const watch::Totals& totals = process.figures.totals;
  process.rates = rates_between(earlier.figures.totals, totals);
  if (!process.rates) {
    const std::chrono::duration<double> silence = process.updated - earlier.updated;
    const double patience = 2 + 2 * static_cast<double>(totals.next_update_in_nanoseconds) / 1e9;
    if (process.state == Process::State::kLive && silence.count() > patience) {
      process.state = Process::State::kSilent;
    }
    process.updated = earlier.updated;
    process.rates = earlier.rates;
  }
  if (process.state != Process::State::kLive) process.rates.reset();

  process.history = earlier.history;
  if (process.history.size() == kLongestHistory) process.history.erase(process.history.begin());
  process.history.push_back(process.rates.value_or(Rates()));
}

}  // namespace

// This reads a link for every open file on the machine, so it gets a fiftieth of a core at most.
Status Sampler::search() {
  const std::chrono::nanoseconds start = sys::thread_time();
  MEMX_ASSIGN(const std::vector<int> pids, wanted_.empty() ? sys::process_ids() : wanted_);
  blocks_.clear();
  for (const int pid : pids) {
    std::vector<std::string> paths = sys::find_shared_blocks(pid, watch::kBlockName);
    if (!paths.empty()) blocks_[pid] = std::move(paths);
  }
  next_search_ = Clock::now() + 50 * (sys::thread_time() - start);
  return {};
}

Result<Sample> Sampler::take(const Sample& earlier) {
  if (Clock::now() >= next_search_) MEMX_TRY(search());
  Sample sample;
  sample.machine = read_machine();
  sample.machine.gpus = read_gpus();
  for (const auto& [pid, paths] : blocks_) {
    const Standing standing = standing_of(pid);
    Result<watch::Figures> figures = read_own_block(paths, standing.pid);
    if (figures.status().code() == ENOENT) continue;
    if (!figures.ok()) {
      sample.skipped.push_back(
          {pid, name_of_process(pid), std::string(figures.status().message())});
      continue;
    }
    Process& process = sample.processes.emplace_back();
    process.pid = pid;
    process.name = name_of_process(pid);
    process.state = standing.stopped ? Process::State::kStopped : Process::State::kLive;
    process.figures = *std::move(figures);
    process.updated = Clock::now();

    const auto known = std::ranges::find(earlier.processes, pid, &Process::pid);
    const bool same = known != earlier.processes.end() && known->name == process.name;
    // Reading a command line takes the lock on the process's mappings, so it is done only once.
    process.command = same ? known->command : command_of(pid);
    if (process.command.empty()) process.command = process.name;
    if (same) continue_from(*known, process);
  }
  return sample;
}

}  // namespace memx::top
