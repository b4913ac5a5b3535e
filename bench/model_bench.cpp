// Passes over a model through plain pointers, on one thread, under a share of its size.
#include <memx.h>

#include <cstdlib>
#include <cstring>

#include "bench/compare.h"
#include "bench/files.h"
#include "bench/model.h"
#include "bench/support/direct_reader.h"
#include "capsule/build.h"

namespace memx::bench {
namespace {

/// Lets the policy settle, then compares. Every pass must come to `sum`.
void compare_passes(benchmark::State& state, const Model& model, uint64_t sum,
                    std::function<void()> baseline, double target) {
  double passes = 0;
  const auto checked_pass = [&] {
    if (pass(model.tensors) != sum) require(fail(EIO, "a pass read wrong bytes"));
    ++passes;
  };
  for (int i = 0; i < 3; ++i) checked_pass();
  passes = 0;
  const memx_counters_t before = counters();
  compare(state, {model.size, checked_pass, std::move(baseline), target});
  const memx_counters_t after = counters();
  state.counters["read_MiB"] =
      static_cast<double>(after.disk_read_bytes - before.disk_read_bytes) / kMiB / passes;
  state.counters["faults"] = static_cast<double>(after.faults - before.faults) / passes;
  state.counters["pool_MiB"] = static_cast<double>(after.pool_bytes) / kMiB;
  state.SetLabel("generated");
}

/// In huge pages, the best that plain memory can be.
sys::Mapping plain_memory_for(const Model& model) {
  sys::Mapping memory =
      required(sys::Mapping::create(model.size + model.tensors.size() * 64, kFrameSize));
  sys::use_huge_pages(memory.bytes(), true);
  return memory;
}

void against_plain_memory(benchmark::State& state, int64_t permille, uint32_t flags,
                          double target) {
  const Model model(large_model().capsule, flags, permille);
  const sys::Mapping memory = plain_memory_for(model);
  const std::vector<Bytes> plain = model.copy_to(memory.bytes());
  compare_passes(state, model, pass(plain), [&] { benchmark::DoNotOptimize(pass(plain)); }, target);
}

void against_direct_reads(benchmark::State& state, std::string ModelFiles::* file, double target) {
  const Model model(large_model().*file, 0, 125);
  const uint64_t sum = pass(model.copy_to(plain_memory_for(model).bytes()));
  DirectReader reader = required(DirectReader::open(large_model().source));
  compare_passes(state, model, sum, [&] { require(reader.pass()); }, target);
}

void capsule_ratio(benchmark::State& state) {
  const char* real = std::getenv("MEMX_BENCH_MODEL");
  const bool is_real = real != nullptr && *real != '\0';
  const std::string source = is_real ? real : large_model().source;
  BuildReport report;
  while (state.KeepRunning()) {
    report = required(
        build_capsule(source, scratch_path("ratio.memx"), {.existing = sys::Existing::kReplace}));
  }
  state.counters["ratio"] =
      static_cast<double>(report.source_size) / static_cast<double>(report.capsule_size);
  state.counters["target"] = 1.45;
  state.SetLabel(is_real ? "real" : "generated");
}

BENCHMARK(capsule_ratio)->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(against_plain_memory, budget_110_percent, 1100, 0, 0.97)->Apply(as_comparison);
BENCHMARK_CAPTURE(against_plain_memory, budget_80_percent, 800, 0, 0.55)->Apply(as_comparison);
BENCHMARK_CAPTURE(against_plain_memory, budget_80_percent_writable, 800, MEMX_MODEL_WRITABLE, 0)
    ->Apply(as_comparison);
BENCHMARK_CAPTURE(against_plain_memory, budget_50_percent, 500, 0, 0)->Apply(as_comparison);
BENCHMARK_CAPTURE(against_direct_reads, capsule_at_an_eighth, &ModelFiles::capsule, 1.2)
    ->Apply(as_comparison);
BENCHMARK_CAPTURE(against_direct_reads, safetensors_at_an_eighth, &ModelFiles::source, 0)
    ->Apply(as_comparison);

}  // namespace
}  // namespace memx::bench
