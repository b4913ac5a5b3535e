// memx-scaling: how a multiply from memx compares with one from plain memory as threads are added.
#include <algorithm>
#include <cstdlib>

#include "bench/scaling/workload.h"
#include "core/host/cores.h"
#include "core/text.h"

namespace memx::bench {
namespace {

using Source = Workload::Source;

constexpr const char* kUsage = "usage: memx-scaling CAPSULE [--threads 1,2,4,8,16] [--seconds S]";
constexpr uint64_t kLeastBudget = 16 * kMiB;
/// One to fill the memory, one to learn the order, and one for the kept frames to settle.
constexpr int kLearningPasses = 3;
constexpr size_t kMostRounds = 15;

struct Case {
  const char* name;
  Source source;
  /// Of the matrices' size. 0 leaves them in the pool.
  unsigned budget_percent;
  /// A row's part of the time, against other rows.
  int weight;
};

constexpr Case kCases[] = {{"multiply in pool", Source::kStored, 0, 1},
                           {"multiply at 80%", Source::kStored, 80, 1},
                           {"multiply at 25%", Source::kStored, 25, 2},
                           {"paging at 80%", Source::kPointers, 80, 2},
                           {"paging at 25%", Source::kPointers, 25, 3}};

struct Options {
  std::string capsule;
  std::vector<unsigned> threads;
  std::chrono::seconds time{60};
};

Result<unsigned> parse_count(std::string_view option, std::string_view word, unsigned most) {
  const uint64_t count = text::number(word).value_or(0);
  if (count >= 1 && count <= most) return static_cast<unsigned>(count);
  return fail(EINVAL, "{}: \"{}\" is not a whole number from 1 to {}", option, word, most);
}

Result<Options> parse(std::span<char*> words) {
  Options options;
  for (size_t at = 0; at < words.size(); ++at) {
    const std::string_view word = words[at];
    const bool has_value = at + 1 < words.size();
    if (word == "--threads" && has_value) {
      for (const std::string_view item : text::split(words[++at], ",")) {
        MEMX_ASSIGN(const unsigned count, parse_count(word, item, 1024));
        options.threads.push_back(count);
      }
    } else if (word == "--seconds" && has_value) {
      MEMX_ASSIGN(const unsigned count, parse_count(word, words[++at], 86400));
      options.time = std::chrono::seconds(count);
    } else if (word.starts_with('-') || !options.capsule.empty()) {
      return fail(EINVAL, "did not expect \"{}\"", word);
    } else {
      options.capsule = word;
    }
  }
  if (options.capsule.empty()) return fail(EINVAL, "no capsule is named");
  if (options.threads.empty()) {
    for (unsigned count = 1; count <= std::min(usable_cores(), 16U); count *= 2) {
      options.threads.push_back(count);
    }
  }
  return options;
}

template <class... Args>
void print_line(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", fmt::format(format, std::forward<Args>(args)...));
  std::fflush(stdout);
}

std::string cpu_name() {
  const Result<std::string> info = text::read("/proc/cpuinfo");
  for (const std::string_view line : text::split(info.ok() ? *info : std::string_view(), "\n")) {
    if (line.starts_with("model name")) {
      return std::string(text::trim(line.substr(line.find(':') + 1)));
    }
  }
  return "unnamed CPU";
}

uint64_t bytes_in_huge_pages() {
  const Result<std::string> totals = text::read("/proc/self/smaps_rollup");
  return totals.ok() ? text::keyed_number(*totals, "AnonHugePages").value_or(0) * kKiB : 0;
}

Result<memx_counters_t> read_counters() {
  memx_counters_t counters{};
  counters.struct_size = sizeof counters;
  MEMX_TRY(called(memx_get_counters(&counters)));
  return counters;
}

/// The rounds of one source in one row.
class Figure {
 public:
  explicit Figure(uint64_t pass_size) : pass_size_(pass_size) {}

  /// A round that was cut short counts only if it is the first.
  void add(Workload::Round round) {
    if (round.bytes < pass_size_ && !speeds_.empty()) return;
    speeds_.push_back(static_cast<double>(round.bytes) / round.seconds / 1e9);
    std::ranges::sort(speeds_);
    bytes_ += round.bytes;
  }
  double rounds() const { return static_cast<double>(bytes_) / static_cast<double>(pass_size_); }
  double median() const {
    return (speeds_[speeds_.size() / 2] + speeds_[(speeds_.size() - 1) / 2]) / 2;
  }

 private:
  uint64_t pass_size_;
  uint64_t bytes_ = 0;
  std::vector<double> speeds_;
};

/// Returns the number of passes that there was time for.
Result<double> let_pager_learn(Workload& workload, Source source, unsigned threads, Time deadline) {
  uint64_t bytes = 0;
  for (int pass = 0; pass < kLearningPasses && Clock::now() < deadline; ++pass) {
    MEMX_ASSIGN(const auto round, workload.run(source, threads, deadline));
    bytes += round.bytes;
  }
  return static_cast<double>(bytes) / static_cast<double>(workload.size());
}

Status measure_row(Workload& workload, const Case& measured, unsigned threads, Time deadline) {
  const auto halfway = [&] { return Clock::now() + (deadline - Clock::now()) / 2; };
  double learned = 0;
  if (measured.budget_percent != 0) {
    MEMX_ASSIGN(learned, let_pager_learn(workload, measured.source, threads, halfway()));
  }
  MEMX_ASSIGN(const memx_counters_t before, read_counters());
  Figure plain(workload.size());
  Figure managed(workload.size());
  uint64_t managed_bytes = 0;
  size_t rounds = 0;
  do {
    MEMX_ASSIGN(const auto baseline, workload.run(Source::kPlain, threads, halfway()));
    plain.add(baseline);
    MEMX_ASSIGN(const auto round, workload.run(measured.source, threads, deadline));
    managed.add(round);
    managed_bytes += round.bytes;
  } while (++rounds < kMostRounds && Clock::now() < deadline);
  MEMX_ASSIGN(const memx_counters_t after, read_counters());
  const uint64_t read = after.disk_read_bytes - before.disk_read_bytes;
  print_line("{:<16} {:>7} {:>10.2f} {:>9.2f} {:>6.3f} {:>6.3g} {:>8.3g} {:>8}% {:>10}",
             measured.name, threads, plain.median(), managed.median(),
             managed.median() / plain.median(), managed.rounds(), learned,
             100 * read / managed_bytes, format_size(after.used_bytes));
  return {};
}

Status print_heading(const Workload& workload, Clock::duration loading) {
  MEMX_ASSIGN(const memx_counters_t counters, read_counters());
  print_line("{}, {} usable cores; faults: {}; I/O: {}", cpu_name(), usable_cores(),
             counters.fault_backend, counters.io_engine);
  print_line("{} matrices, {} plain, {} in the pool, loaded in {:.1f} s; {} in huge pages",
             workload.matrix_count(), format_size(workload.size()),
             format_size(counters.pool_bytes), std::chrono::duration<double>(loading).count(),
             format_size(bytes_in_huge_pages()));
  if (workload.matrices_left_out() > 0) {
    print_line("There was no time to load {} more matrices.", workload.matrices_left_out());
  }
  print_line(
      "Speeds are medians, in plain bytes. A round is one pass; less than 1 was cut short by "
      "time.\n"
      "\"learning\" counts the passes before those, and \"from disk\" is against the plain "
      "bytes.\n");
  print_line("{:<16} {:>7} {:>10} {:>9} {:>6} {:>6} {:>8} {:>9} {:>10}", "case", "threads",
             "plain GB/s", "memx GB/s", "ratio", "rounds", "learning", "from disk", "memx uses");
  return {};
}

Status measure(const Options& options) {
  const Time start = Clock::now();
  const Time end = start + options.time;
  Workload workload(options.capsule, std::ranges::max(options.threads));
  MEMX_TRY(workload.load(start + (end - start) / 4));
  MEMX_TRY(print_heading(workload, Clock::now() - start));

  // Time that a row does not use goes to those after it.
  int64_t weight_left = 0;
  for (const Case& measured : kCases) weight_left += measured.weight * std::ssize(options.threads);
  for (const Case& measured : kCases) {
    if (measured.budget_percent != 0) {
      MEMX_TRY(
          workload.reopen(std::max(kLeastBudget, workload.size() * measured.budget_percent / 100)));
    }
    for (const unsigned threads : options.threads) {
      const Time now = Clock::now();
      const Time deadline = now + (end - now) * measured.weight / weight_left;
      weight_left -= measured.weight;
      MEMX_TRY(measure_row(workload, measured, threads, deadline)
                   .in(fmt::format("{} with {} threads", measured.name, threads)));
    }
  }
  return {};
}

/// Rounds watch the clock themselves, but one call or fault that never returns cannot.
void give_up_after(std::chrono::seconds time) {
  std::thread([time] {
    std::this_thread::sleep_for(time);
    fmt::print(stderr, "memx-scaling: gave up after {} s, inside a call or a fault\n",
               time.count());
    std::_Exit(1);
  }).detach();
}

}  // namespace
}  // namespace memx::bench

int main(int argc, char** argv) {
  using namespace memx::bench;
  const memx::Result<Options> options = parse(std::span(argv, argc).subspan(1));
  if (!options.ok()) {
    fmt::print(stderr, "memx-scaling: {}\n{}\n", options.status().message(), kUsage);
    return 2;
  }
  give_up_after(options->time + std::chrono::seconds(20));
  const memx::Status status = measure(*options);
  if (!status.ok()) fmt::print(stderr, "memx-scaling: {}\n", status.message());
  return status.ok() ? 0 : 1;
}
