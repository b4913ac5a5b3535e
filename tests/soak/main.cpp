// Random work on many threads through the C API, checked against a shadow copy.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>
#include <optional>

#include "tests/soak/worker.h"

namespace memx::soak {
namespace {

constexpr int kSkipped = 77;

struct Options {
  uint32_t seconds = 60;
  const char* backend = "auto";
  uint64_t seed = std::random_device()();
};

template <class Number>
bool parse(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

std::optional<Options> parse(std::span<char*> arguments) {
  Options options;
  if (arguments.size() > 1) options.backend = arguments[1];
  const bool valid = arguments.size() <= 3 &&
                     (arguments.empty() || parse(arguments[0], options.seconds)) &&
                     (arguments.size() < 3 || parse(arguments[2], options.seed));
  return valid ? std::optional(options) : std::nullopt;
}

double mebibytes(uint64_t bytes) { return static_cast<double>(bytes) / kMiB; }

struct Footprint {
  double resident_mebibytes = 0;
  ptrdiff_t mappings = 0;
};

/// With all managed memory on disk, so that what is left compares between rounds.
Footprint footprint_at_rest(const World& world) {
  world.put_to_sleep();
  uint64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  std::ifstream maps("/proc/self/maps");
  return {mebibytes(resident * ::sysconf(_SC_PAGESIZE)),
          std::count(std::istreambuf_iterator<char>(maps), {}, '\n')};
}

uint64_t count_operations() {
  uint64_t total = 0;
  for (const auto& count : Ledger::get().operations) total += count;
  return total;
}

void print_report(const Footprint& first, const Footprint& last) {
  const Ledger& ledger = Ledger::get();
  const memx_counters_t now = counters();
  const std::vector<const char*> names = operation_names();
  fmt::print("operations  {}\n", count_operations());
  for (size_t i = 0; i < names.size(); ++i) {
    fmt::print("  {:>9} {}\n", ledger.operations[i].load(), names[i]);
  }
  fmt::print("processes   {} children, {} grandchildren\n", ledger.processes[1].load(),
             ledger.processes[2].load());
  fmt::print("evictions   {} pages, {} faults, {} overdrafts, in the first process\n",
             now.evicted_bytes / kPageSize, now.faults, now.overdrafts);
  fmt::print("disk        {:.0f} MiB read, {:.0f} MiB written\n", mebibytes(now.disk_read_bytes),
             mebibytes(now.disk_written_bytes));
  fmt::print("RSS drift   {:+.1f} MiB and {:+} mappings since the first round\n",
             last.resident_mebibytes - first.resident_mebibytes, last.mappings - first.mappings);
  fmt::print("mismatches  {} in {:.0f} MiB compared; {} errors\n", ledger.mismatches.load(),
             mebibytes(ledger.compared_bytes), ledger.errors.load());
}

void soak(World& world, uint32_t seconds, Random& random) {
  Ledger& ledger = Ledger::get();
  Pulse& pulse = ledger.pulse(0, kWorkers);

  // A slow machine takes longer rather than proving less.
  const size_t kinds = operation_names().size();
  const auto some_untried = [&] {
    return std::ranges::any_of(std::span(ledger.operations).first(kinds),
                               [](const auto& count) { return count == 0; });
  };

  const uint32_t rounds = std::clamp(seconds / 10, 2U, 10U);
  Footprint first, last;
  for (uint32_t round = 1; round <= rounds && !ledger.failed(); ++round) {
    const auto end = Clock::now() + std::chrono::duration<double>(seconds) / rounds;
    pulse.rest();
    run_workers(world, kWorkers, random(), [&] { return Clock::now() < end || some_untried(); });
    world.compare_all(pulse, "verify after a round");
    pulse.begin("sleep after a round");
    last = footprint_at_rest(world);
    if (round == 1) first = last;
    fmt::print("round {:<5} {} operations so far; at rest {:.1f} MiB in {} mappings\n", round,
               count_operations(), last.resident_mebibytes, last.mappings);
  }
  pulse.begin("free everything");
  if (!ledger.failed()) world.free_all();
  if (counters().evicted_bytes == 0) ledger.report_error("nothing was evicted");
  print_report(first, last);
}

int run(const Options& options) {
  require(memx_set("faults", options.backend), "the back end");
  require(memx_set("budget", "48MiB"), "the budget");
  Ledger& ledger = Ledger::get();
  ledger.watch_for_hangs();
  ledger.pulse(0, kWorkers).begin("start");
  Random random(options.seed);
  std::optional<World> world;
  try {
    world.emplace(random);
  } catch (const Refusal& refusal) {
    if (refusal.code != ENOTSUP && refusal.code != EPERM && refusal.code != ENOSYS) throw;
    fmt::print(stderr, "soak: skipped: {}\n", refusal.what());
    return kSkipped;
  }
  fmt::print("soak        {} s, {}, {}, seed {}\n", options.seconds, counters().fault_backend,
             counters().io_engine, options.seed);
  soak(*world, options.seconds, random);
  return ledger.failed() ? 1 : 0;
}

}  // namespace
}  // namespace memx::soak

int main(int argc, char** argv) {
  const auto options = memx::soak::parse(std::span(argv, argc).subspan(1));
  if (!options) {
    std::fputs("usage: soak [SECONDS] [BACKEND] [SEED]; BACKEND is a value of MEMX_FAULTS\n",
               stderr);
    return 2;
  }
  // The seed has to be out before a crash.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    return memx::soak::run(*options);
  } catch (const std::exception& error) {
    fmt::print(stderr, "soak: {}\n", error.what());
    return 1;
  }
}
