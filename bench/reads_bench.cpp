// How much is read from the disk, against how much had to be.
#include <pthread.h>

#include <atomic>
#include <filesystem>
#include <random>

#include "bench/compare.h"
#include "bench/files.h"
#include "bench/model.h"
#include "bench/scaling/team.h"

namespace memx::bench {
namespace {

using Files = const ModelFiles& (*)();

double bytes_read_by(const std::function<void()>& work) {
  const uint64_t before = counters().disk_read_bytes;
  work();
  return static_cast<double>(counters().disk_read_bytes - before);
}

void report_reads(benchmark::State& state, double ratio, double at_most) {
  state.counters["reads"] = ratio;
  state.counters["reads_at_most"] = at_most;
  state.SetLabel("generated");
}

void random_rows(benchmark::State& state) {
  constexpr size_t kRow = 4 * kKiB;
  constexpr size_t kRows = 1000;
  const Model model(table_model().source, 0, 250);
  const Bytes table = model.tensors.front();
  std::mt19937_64 random(1);
  const double read = bytes_read_by([&] {
    while (state.KeepRunning()) {
      for (size_t i = 0; i < kRows; ++i) {
        const size_t row = random() % (table.size() / kRow);
        benchmark::DoNotOptimize(read_every_byte(table.subspan(row * kRow, kRow)));
      }
    }
  });
  report_reads(state, read / (kRows * kRow), 16);
}

void cyclic_scan(benchmark::State& state, Files files, int64_t permille, double at_most) {
  const Model model(files().capsule, 0, permille);
  const uint64_t sum = pass(model.tensors);
  for (int i = 0; i < 4; ++i) pass(model.tensors);
  const double read = bytes_read_by([&] {
    while (state.KeepRunning()) {
      if (pass(model.tensors) != sum) require(fail(EIO, "a pass read wrong bytes"));
    }
  });
  const auto beyond_budget =
      static_cast<double>(std::filesystem::file_size(files().capsule) * (1000 - permille)) / 1000;
  report_reads(state, read / static_cast<double>(state.iterations()) / beyond_budget, at_most);
}

/// Threads that split each tensor. They sleep at the barrier, since they may outnumber the cores.
class Splitters {
 public:
  Splitters(unsigned threads, const std::vector<Bytes>& tensors)
      : threads_(threads), tensors_(tensors), team_(threads) {
    ::pthread_barrier_init(&barrier_, nullptr, threads);
  }
  Splitters(const Splitters&) = delete;
  ~Splitters() { ::pthread_barrier_destroy(&barrier_); }

  uint64_t pass() {
    std::atomic<uint64_t> sum = 0;
    team_.run(threads_, [&](unsigned member) {
      uint64_t own = 0;
      for (const Bytes tensor : tensors_) {
        const size_t part = round_up(divide_up(tensor.size(), threads_), 64);
        const Bytes rest = tensor.subspan(std::min(tensor.size(), member * part));
        own += read_every_byte(rest.first(std::min(part, rest.size())));
        ::pthread_barrier_wait(&barrier_);
      }
      sum += own;
    });
    return sum;
  }

 private:
  const unsigned threads_;
  const std::vector<Bytes>& tensors_;
  Team team_;
  pthread_barrier_t barrier_{};
};

void team_of_32(benchmark::State& state, Files files, int64_t permille) {
  const Model model(files().capsule, 0, permille);
  const uint64_t sum = pass(model.tensors);
  struct Side {
    Splitters threads;
    double read = 0;
  } many{{32, model.tensors}}, two{{2, model.tensors}};
  const auto timed = [sum](Side& side) {
    return [&side, sum] {
      side.read += bytes_read_by([&] {
        if (side.threads.pass() != sum) require(fail(EIO, "a pass read wrong bytes"));
      });
    };
  };
  // The pager remembers a team for up to four seconds, and needs a pass to follow another.
  const auto settle = [](Side& side) {
    return [&side] {
      const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(4200);
      while (std::chrono::steady_clock::now() < end) side.threads.pass();
    };
  };
  compare(state, {model.size, timed(many), timed(two), 0.6, settle(many), settle(two)});
  report_reads(state, many.read / two.read, 1.15);
}

void as_count(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(8)->UseRealTime()->Unit(benchmark::kMillisecond);
}

void as_slow_comparison(benchmark::internal::Benchmark* benchmark) {
  as_comparison(benchmark);
  benchmark->Iterations(3);
}

BENCHMARK(random_rows)->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(cyclic_scan, 768_MiB_at_1_1, large_model, 909, 1.3)->Apply(as_count);
BENCHMARK_CAPTURE(cyclic_scan, 768_MiB_at_1_5, large_model, 667, 1.15)->Apply(as_count);
BENCHMARK_CAPTURE(cyclic_scan, 768_MiB_at_3, large_model, 333, 1.1)->Apply(as_count);
BENCHMARK_CAPTURE(cyclic_scan, 192_MiB_at_1_1, table_model, 909, 1.3)->Apply(as_count);
BENCHMARK_CAPTURE(cyclic_scan, 192_MiB_at_1_5, table_model, 667, 1.15)->Apply(as_count);
BENCHMARK_CAPTURE(cyclic_scan, 192_MiB_at_3, table_model, 333, 1.1)->Apply(as_count);
BENCHMARK_CAPTURE(team_of_32, small_tensors, large_model, 333)->Apply(as_slow_comparison);
BENCHMARK_CAPTURE(team_of_32, large_tensors, model_of_large_tensors, 333)
    ->Apply(as_slow_comparison);

}  // namespace
}  // namespace memx::bench
