// Measures a subject beside its baseline, so that both see the same machine.
#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>
#include <functional>

namespace memx::bench {

struct Comparison {
  /// What one call of either function processes.
  uint64_t bytes = 0;
  std::function<void()> subject;
  std::function<void()> baseline;
  /// The least ratio that is aimed for; 0 if there is none.
  double target = 0;
  /// Run before each call, and not timed.
  std::function<void()> before_subject = {};
  std::function<void()> before_baseline = {};
};

/// Runs both once to warm up, then once per iteration, taking turns to go first. Reports medians
/// as the counters `GB/s`, `baseline_GB/s` and `ratio` (subject's speed over baseline's, paired by
/// iteration), and `target`. The benchmark's own time is the subject's.
void compare(benchmark::State& state, const Comparison& comparison);

/// The settings that compare() needs: BENCHMARK(name)->Apply(as_comparison).
void as_comparison(benchmark::internal::Benchmark* benchmark);

}  // namespace memx::bench
