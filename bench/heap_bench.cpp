// Writable managed memory, on one thread. The data is generated.
#include <linux/userfaultfd.h>
#include <memx.h>
#include <memx_runtime.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <cstring>
#include <ctime>
#include <thread>

#include "bench/compare.h"
#include "bench/require.h"
#include "bench/support/read_bytes.h"
#include "core/sys/memory.h"
#include "core/sys/userfault.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

constexpr size_t kSize = 256 * kMiB;

const std::vector<std::byte>& weights() {
  static const std::vector<std::byte> data = test::bf16_weights(kSize, 1);
  return data;
}

class Tensor {
 public:
  explicit Tensor(uint32_t flags = 0) {
    require(memx_set_budget(4 * kSize));
    require(memx_runtime_context_create("bench", &context));
    memx_runtime_tensor_desc_t desc{};
    desc.role = MEMX_TENSOR_ROLE_WEIGHT;
    desc.dtype = MEMX_TENSOR_DTYPE_BF16;
    desc.flags = flags;
    data = static_cast<std::byte*>(memx_runtime_context_malloc_tensor(context, kSize, &desc));
    if (data == nullptr) require(errno);
  }
  Tensor(const Tensor&) = delete;
  ~Tensor() {
    memx_runtime_context_free(context, data);
    memx_runtime_context_destroy(context);
  }

  void fill() const { std::memcpy(data, weights().data(), kSize); }
  void compress() const {
    require(memx_runtime_context_force_compress_range(context, data, 0, kSize, nullptr));
  }

  memx_runtime_context_t* context = nullptr;
  std::byte* data = nullptr;
};

sys::Mapping plain_memory(bool huge) {
  sys::Mapping memory = required(sys::Mapping::create(kSize, kFrameSize));
  if (huge) sys::use_huge_pages(memory.bytes(), true);
  return memory;
}

/// The least that any handler does: poll, read, and copy a page that is ready, waking the thread.
class BareHandler {
 public:
  explicit BareHandler(MutableBytes range) : kernel_(required(sys::Userfault::open())) {
    require(kernel_.watch(range, true));
    thread_ = std::jthread([this](const std::stop_token& stop) {
      pollfd waiting{kernel_.descriptor().get(), POLLIN, 0};
      while (!stop.stop_requested()) {
        sys::Fault fault{};
        if (::poll(&waiting, 1, 200) <= 0 || kernel_.read_faults({&fault, 1}) == 0) continue;
        uffdio_copy request{round_down(reinterpret_cast<uintptr_t>(fault.address), kPageSize),
                            reinterpret_cast<uintptr_t>(weights().data()), kPageSize, 0, 0};
        if (::ioctl(kernel_.descriptor().get(), UFFDIO_COPY, &request) != 0)
          require(system_failure(errno, "UFFDIO_COPY"));
      }
    });
  }

 private:
  sys::Userfault kernel_;
  std::jthread thread_;
};

// A ratio of 1 / 1.3 is a cost of 1.3 round trips.
void isolated_fault_vs_bare_round_trip(benchmark::State& state) {
  constexpr size_t kStride = 4 * kPageSize;
  const auto touch_apart = [](const std::byte* start) {
    for (size_t at = 0; at < kSize; at += kStride)
      (void)*static_cast<const volatile std::byte*>(start + at);
  };
  const Tensor tensor;
  tensor.fill();
  const sys::Mapping bare = plain_memory(false);
  const BareHandler handler(bare.bytes());
  compare(state, {.bytes = kSize / kStride * kPageSize,
                  .subject = [&] { touch_apart(tensor.data); },
                  .baseline = [&] { touch_apart(bare.data()); },
                  .target = 1 / 1.3,
                  .before_subject = [&] { tensor.compress(); },
                  .before_baseline = [&] { sys::discard(bare.bytes()); }});
  state.counters["us_per_fault"] = kPageSize / state.counters["GB/s"] / 1e3;
}

void fill_vs_fresh_memory(benchmark::State& state, bool huge, double target) {
  std::optional<Tensor> tensor;
  sys::Mapping fresh;
  compare(state, {.bytes = kSize,
                  .subject = [&] { tensor->fill(); },
                  .baseline = [&] { std::memcpy(fresh.data(), weights().data(), kSize); },
                  .target = target,
                  .before_subject = [&] { tensor.emplace(); },
                  .before_baseline =
                      [&] {
                        tensor.reset();
                        fresh = plain_memory(huge);
                      }});
}

void hot_range_vs_plain_memory(benchmark::State& state, uint32_t flags) {
  const Tensor tensor(flags);
  const sys::Mapping plain = plain_memory(true);
  // Long enough for the idle sweep to come round several times.
  constexpr size_t kRepeats = 10;
  const auto write_and_read = [](std::byte* start) {
    for (size_t i = 0; i < kRepeats; ++i) {
      std::memcpy(start, weights().data(), kSize);
      benchmark::DoNotOptimize(read_every_byte({start, kSize}));
    }
  };
  compare(state, {.bytes = 2 * kRepeats * kSize,
                  .subject = [&] { write_and_read(tensor.data); },
                  .baseline = [&] { write_and_read(plain.data()); },
                  .target = flags == 0 ? 0 : 0.97,
                  .before_subject = [&] { tensor.fill(); }});
}

void forced_compression_vs_memcpy(benchmark::State& state) {
  // Pinned, so that the idle sweep does none of the work.
  std::optional<Tensor> tensor;
  const sys::Mapping target = plain_memory(true);
  compare(state, {.bytes = kSize,
                  .subject = [&] { tensor->compress(); },
                  .baseline = [&] { std::memcpy(target.data(), weights().data(), kSize); },
                  .target = 0.3,
                  .before_subject = [&] { tensor.emplace(MEMX_TENSOR_FLAG_HOT).fill(); }});
}

void materialize_vs_plain_scan(benchmark::State& state) {
  const Tensor tensor;
  tensor.fill();
  tensor.compress();
  const sys::Mapping plain = plain_memory(true);
  std::memcpy(plain.data(), weights().data(), kSize);
  const sys::Mapping block = required(sys::Mapping::create(256 * kKiB));
  const auto materialize = [&] {
    for (size_t at = 0; at < kSize; at += block.size()) {
      require(memx_runtime_context_materialize_range(tensor.context, tensor.data, at, block.size(),
                                                     block.data(), block.size(), 0));
    }
  };
  compare(state, {.bytes = kSize,
                  .subject = materialize,
                  .baseline = [&] { benchmark::DoNotOptimize(read_every_byte(plain.bytes())); },
                  .target = 0.85});
}

// After the sweep has compressed what it can, and given up on the rest.
void cpu_while_idle(benchmark::State& state) {
  using std::chrono::seconds;
  const Tensor tensor;
  tensor.fill();
  std::memcpy(tensor.data, test::random_bytes(kSize / 2, 1).data(), kSize / 2);
  std::this_thread::sleep_for(seconds(4));
  while (state.KeepRunning()) {
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(seconds(5));
    state.counters["percent_of_a_core"] =
        100.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / 5;
  }
}

BENCHMARK(cpu_while_idle)->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
BENCHMARK(isolated_fault_vs_bare_round_trip)->Apply(as_comparison);
BENCHMARK_CAPTURE(fill_vs_fresh_memory, as_mmap_gives_it, false, 0.5)->Apply(as_comparison);
BENCHMARK_CAPTURE(fill_vs_fresh_memory, huge_pages, true, 0)->Apply(as_comparison);
BENCHMARK_CAPTURE(hot_range_vs_plain_memory, flagged_hot, MEMX_TENSOR_FLAG_HOT)
    ->Apply(as_comparison);
BENCHMARK_CAPTURE(hot_range_vs_plain_memory, unflagged, 0)->Apply(as_comparison);
BENCHMARK(forced_compression_vs_memcpy)->Apply(as_comparison);
BENCHMARK(materialize_vs_plain_scan)->Apply(as_comparison);

}  // namespace
}  // namespace memx::bench
