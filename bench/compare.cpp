#include "bench/compare.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace memx::bench {
namespace {

constexpr int kRounds = 9;

double seconds_of(const std::function<void()>& before, const std::function<void()>& work) {
  if (before) before();
  const auto start = std::chrono::steady_clock::now();
  work();
  benchmark::ClobberMemory();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace

void compare(benchmark::State& state, const Comparison& comparison) {
  const auto time_subject = [&] {
    return seconds_of(comparison.before_subject, comparison.subject);
  };
  const auto time_baseline = [&] {
    return seconds_of(comparison.before_baseline, comparison.baseline);
  };
  time_baseline();
  time_subject();

  std::vector<double> subject, baseline, ratios;
  while (state.KeepRunning()) {
    const bool baseline_first = ratios.size() % 2 == 0;
    if (baseline_first) baseline.push_back(time_baseline());
    subject.push_back(time_subject());
    if (!baseline_first) baseline.push_back(time_baseline());
    ratios.push_back(baseline.back() / subject.back());
    state.SetIterationTime(subject.back());
  }
  if (ratios.empty()) return;

  const double gigabytes = static_cast<double>(comparison.bytes) / 1e9;
  state.counters["GB/s"] = gigabytes / median(subject);
  state.counters["baseline_GB/s"] = gigabytes / median(baseline);
  state.counters["ratio"] = median(ratios);
  if (comparison.target > 0) state.counters["target"] = comparison.target;
}

void as_comparison(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(kRounds)->UseManualTime()->Unit(benchmark::kMillisecond);
}

}  // namespace memx::bench
