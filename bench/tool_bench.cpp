// memx-capsule as its users run it: what plan predicts, and how build scales.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "bench/files.h"
#include "bench/require.h"
#include "core/sys/file.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

using nlohmann::json;

constexpr int kRounds = 3;

json run_tool(const std::string& arguments) {
  const std::string program = std::filesystem::canonical("/proc/self/exe").parent_path() /
                              "../tools/memx-capsule/memx-capsule";
  const std::string command = fmt::format("'{}' {} --json", program, arguments);
  // NOLINTNEXTLINE(bugprone-command-processor): the command is built from our own paths.
  FILE* output = ::popen(command.c_str(), "r");
  if (output == nullptr) require(system_failure(errno, command));
  json result = json::parse(output, nullptr, false);
  if (::pclose(output) != 0) require(fail(EIO, "{} failed", command));
  return result;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double percent_off(double predicted, double measured) { return 100 * (predicted / measured - 1); }

json build(const std::string& source) {
  return run_tool(fmt::format("build '{}' -o '{}' --force", source, scratch_path("tool.memx")));
}

double settled_pass_seconds(const std::string& model, uint64_t budget) {
  const json passes =
      run_tool(fmt::format("scan '{}' --budget {} --passes 10", model, budget))["passes"];
  std::vector<double> seconds;
  for (size_t pass = 3; pass < passes.size(); ++pass) seconds.push_back(passes[pass]["seconds"]);
  return median(seconds);
}

/// Real weights where there are some. The argument is the budget in percent of the model.
void plan_against_scan(benchmark::State& state, bool real) {
  const char* named = std::getenv("MEMX_BENCH_MODEL");
  if (real && (named == nullptr || *named == '\0')) {
    return state.SkipWithError("MEMX_BENCH_MODEL names no model");
  }
  const std::string source = real ? named : large_model().source;
  const json built = build(source);
  const uint64_t budget = built["source_bytes"].get<uint64_t>() * state.range(0) / 100;
  std::vector<double> capsule_errors;
  std::vector<double> source_errors;
  while (state.KeepRunning()) {
    const json plan = run_tool(fmt::format("plan '{}' --budget {}", source, budget));
    capsule_errors.push_back(
        percent_off(plan["pass_seconds"], settled_pass_seconds(built["capsule"], budget)));
    source_errors.push_back(
        percent_off(plan["source_pass_seconds"], settled_pass_seconds(source, budget)));
    state.counters["ratio_off_%"] = percent_off(plan["ratio"], built["ratio"]);
  }
  state.counters["ratio_allowed_%"] = 3;
  state.counters["time_off_%"] = median(capsule_errors);
  state.counters["source_time_off_%"] = median(source_errors);
  state.counters["time_allowed_%"] = 30;
}

void build_ten_times_the_size(benchmark::State& state) {
  constexpr std::array<size_t, 2> kLayers = {10, 100};
  std::array<std::string, 2> sources;
  std::array<double, 2> peaks{};
  for (size_t size = 0; size < 2; ++size) {
    sources[size] = scratch_path(fmt::format("{}-layers.safetensors", kLayers[size]));
    test::write_generated_model(sources[size], test::transformer_tensors(kLayers[size]));
    // Or the first build would share the disk with the writing back of its source.
    ::fsync(required(sys::File::open(sources[size], sys::File::Caching::kBuffered)).fd());
  }
  std::vector<double> factors;
  while (state.KeepRunning()) {
    std::array<double, 2> seconds{};
    for (size_t size = 0; size < 2; ++size) {
      std::filesystem::remove(scratch_path("tool.memx"));
      const auto start = std::chrono::steady_clock::now();
      const json built = build(sources[size]);
      seconds[size] =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      peaks[size] = built["process_peak_bytes"].get<double>() / kMiB;
      state.counters["GB/s"] = built["source_bytes"].get<double>() / seconds[size] / 1e9;
    }
    factors.push_back(seconds[1] / seconds[0]);
  }
  state.counters["time_factor"] = median(factors);
  state.counters["target"] = 10;
  state.counters["small_peak_MiB"] = peaks[0];
  state.counters["large_peak_MiB"] = peaks[1];
  for (const std::string& source : sources) std::filesystem::remove(source);
}

void build_incompressible(benchmark::State& state) {
  constexpr size_t kSize = 64 * kMiB;
  const std::string source = scratch_path("noise.safetensors");
  test::write_generated_model(source, {{"noise", kSize}});
  const std::vector<std::byte> noise = test::random_bytes(kSize, 1);
  std::fstream(source)
      .seekp(-std::streamoff{kSize}, std::ios::end)
      .write(reinterpret_cast<const char*>(noise.data()), kSize);
  while (state.KeepRunning()) {
    const json built = build(source);
    state.counters["growth_%"] = percent_off(built["capsule_bytes"], built["source_bytes"]);
  }
  state.counters["allowed_%"] = 0.2;
  std::filesystem::remove(source);
}

void in_rounds(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(kRounds)->UseRealTime()->Unit(benchmark::kMillisecond);
}

void at_four_budgets(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(120)->Arg(80)->Arg(50)->Arg(12)->Apply(in_rounds);
}

BENCHMARK_CAPTURE(plan_against_scan, generated, false)->Apply(at_four_budgets);
BENCHMARK_CAPTURE(plan_against_scan, real, true)->Apply(at_four_budgets);
BENCHMARK(build_ten_times_the_size)->Apply(in_rounds);
BENCHMARK(build_incompressible)->Apply(in_rounds);

}  // namespace
}  // namespace memx::bench
