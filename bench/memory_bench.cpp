// Peak resident memory as the kernel counts it, of whole processes. The data is generated.
#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <cstdio>
#include <filesystem>
#include <map>

#include "bench/files.h"
#include "bench/require.h"
#include "core/sys/file.h"
#include "core/sys/memory.h"

namespace memx::bench {
namespace {

using Figures = std::map<std::string, double>;

Figures run_footprint(uint64_t budget, std::string_view work, std::string_view argument) {
  const std::string program =
      std::filesystem::canonical("/proc/self/exe").replace_filename("memx-footprint");
  const std::string command =
      fmt::format("MEMX_BUDGET={} '{}' {} '{}'", budget, program, work, argument);
  // NOLINTNEXTLINE(bugprone-command-processor): the command is built from our own paths.
  FILE* output = ::popen(command.c_str(), "r");
  if (output == nullptr) require(system_failure(errno, command));
  Figures figures;
  std::array<char, 128> line{};
  while (std::fgets(line.data(), line.size(), output) != nullptr) {
    const std::string text = line.data();
    figures[text.substr(0, text.find(' '))] = std::stod(text.substr(text.find(' ')));
  }
  if (::pclose(output) != 0) require(fail(EIO, "{} failed", command));
  return figures;
}

double cached_bytes(const std::string& path) {
  const sys::File file = required(sys::File::open(path, sys::File::Caching::kBuffered));
  const uint64_t size = required(file.size());
  void* view = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.fd(), 0);
  std::vector<unsigned char> pages(divide_up(size, sys::kernel_page_size()));
  if (view == MAP_FAILED || ::mincore(view, size, pages.data()) != 0)
    require(system_failure(errno, "mincore"));
  ::munmap(view, size);
  return static_cast<double>(std::count(pages.begin(), pages.end(), 1) * sys::kernel_page_size());
}

void report(benchmark::State& state, uint64_t budget, Figures figures) {
  state.counters["budget_MiB"] = static_cast<double>(budget) / kMiB;
  state.counters["peak_MiB"] = figures["peak"] / kMiB;
  state.counters["allowed_MiB"] = static_cast<double>(budget) / kMiB * 1.02 + 16;
  state.counters["written_MiB"] = figures["written"] / kMiB;
  state.counters["bookkeeping_%"] = 100 * figures["bookkeeping"] / figures["managed"];
}

void peak_of_a_model_at_an_eighth(benchmark::State& state) {
  const uint64_t budget = std::filesystem::file_size(large_model().source) / 8;
  while (state.KeepRunning())
    report(state, budget, run_footprint(budget, "scan", large_model().capsule));
  state.counters["page_cache_MiB"] = cached_bytes(large_model().capsule) / kMiB;
}

void peak_of_writing_four_budgets(benchmark::State& state) {
  constexpr uint64_t kBudget = 256 * kMiB;
  while (state.KeepRunning()) {
    report(state, kBudget, run_footprint(kBudget, "write", std::to_string(4 * kBudget)));
  }
}

void peak_of_attaching_4_gib(benchmark::State& state) {
  const std::string directory = scratch_path("exported");
  Figures exporter = run_footprint(kGiB, "export", directory);
  while (state.KeepRunning()) {
    state.counters["peak_MiB"] = run_footprint(kGiB, "attach", directory)["peak"] / kMiB;
  }
  state.counters["allowed_MiB"] = 8;
  state.counters["exporter_bookkeeping_%"] = 100 * exporter["bookkeeping"] / exporter["managed"];
  std::filesystem::remove_all(directory);
}

void once(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(peak_of_a_model_at_an_eighth)->Apply(once);
BENCHMARK(peak_of_writing_four_budgets)->Apply(once);
BENCHMARK(peak_of_attaching_4_gib)->Apply(once);

}  // namespace
}  // namespace memx::bench
