// The multiply from packed pages against the same kernel on plain ones, with no pager.
#include <algorithm>

#include "bench/compare.h"
#include "bench/require.h"
#include "bench/scaling/team.h"
#include "bench/weights.h"
#include "core/host/cores.h"
#include "core/multiply/multiplier.h"
#include "core/sys/thread.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

using multiply::Bf16;
using multiply::Kernels;
using multiply::Order;
using Pages = std::vector<EncodedPage>;

/// Those of SmolLM2-360M and of a model of 8 billion weights.
constexpr std::array<int64_t, 2> kColumns{960, 4096};
/// As in the pool.
constexpr size_t kPageAlignment = 16;

/// One matrix of kWorkingSet in both forms, each in huge pages.
struct Matrix {
  explicit Matrix(Bytes data)
      : plain_memory(dram_filled_with(data)), packed_memory(dram_filled_with(data)) {
    Encoder encoder;
    std::byte* next = packed_memory.data();
    for (size_t at = 0; at < kWorkingSet; at += kPageSize) {
      plain.push_back({Codec::kRaw, plain_memory.bytes().subspan(at, kPageSize)});
      const EncodedPage page = encoder.encode(plain.back().bytes, kPackedBf16.hint());
      std::ranges::copy(page.bytes, next);
      packed.push_back({page.codec, {next, page.bytes.size()}});
      next += round_up(page.bytes.size(), kPageAlignment);
    }
  }

  sys::Mapping plain_memory;
  sys::Mapping packed_memory;
  Pages plain;
  Pages packed;
};

/// The pages come a frame at a time, as they do from a lease.
void multiply_rows(const Pages& matrix, const multiply::Product& whole, size_t first_row,
                   size_t end_row, const Kernels& kernels) {
  Decoder decoder;
  const size_t offset = first_row * whole.row_size();
  multiply::Multiplier multiplier(whole.part(first_row, end_row - first_row), offset % kPageSize,
                                  decoder, kernels);
  const PageRange pages = PageRange::covering(offset, end_row * whole.row_size() - offset);
  for (uint64_t page = pages.first; page < pages.end(); page += kPagesPerFrame) {
    require(multiplier.take({&matrix[page], std::min(kPagesPerFrame, pages.end() - page)}));
  }
}

void multiply_packed(benchmark::State& state, const Kernels* kernels, Order order) {
  const auto columns = static_cast<size_t>(state.range(0));
  const auto vector_count = static_cast<size_t>(state.range(1));
  const auto threads = static_cast<unsigned>(state.range(2));
  const Data data = weights(state, kPackedBf16);
  if (data.empty()) return;
  const Matrix matrix(data);
  const size_t rows = kWorkingSet / sizeof(Bf16) / columns;
  const Data vectors = test::bf16_weights(vector_count * columns * sizeof(Bf16), 2);

  Team team(threads);
  const auto multiply_into = [&](std::vector<Bf16>& out, const Pages& pages) {
    const multiply::Product product{.rows = rows,
                                    .columns = columns,
                                    .vectors = reinterpret_cast<const Bf16*>(vectors.data()),
                                    .vector_count = vector_count,
                                    .out = out.data(),
                                    .out_stride = rows,
                                    .order = order};
    team.run(threads, [&](unsigned member) {
      multiply_rows(pages, product, rows * member / threads, rows * (member + 1) / threads,
                    *kernels);
    });
  };
  std::vector<Bf16> from_packed(vector_count * rows);
  std::vector<Bf16> from_plain(vector_count * rows);
  compare(state, {.bytes = rows * columns * sizeof(Bf16),
                  .subject = [&] { multiply_into(from_packed, matrix.packed); },
                  .baseline = [&] { multiply_into(from_plain, matrix.plain); },
                  .target = vector_count == 1 ? 1.2 : 0});
  if (from_packed != from_plain) state.SkipWithError("the products differ");
}

void add_benchmark(const Kernels* kernels, Order order, const char* order_name,
                   const std::vector<int64_t>& vector_counts) {
  if (kernels->of(order).packed == nullptr) return;
  const std::string name = fmt::format("multiply_packed/{}/{}", kernels->name, order_name);
  benchmark::RegisterBenchmark(name.c_str(), multiply_packed, kernels, order)
      ->ArgNames({"columns", "vectors", "threads"})
      ->ArgsProduct({{kColumns.begin(), kColumns.end()},
                     vector_counts,
                     benchmark::CreateDenseRange(1, std::min(usable_cores(), 2U), 1)})
      ->Apply(as_comparison);
}

[[maybe_unused]] const bool kRegistered = [] {
  for (const Kernels* kernels : multiply::supported_kernels()) {
    add_benchmark(kernels, Order::kLanes, "lanes", {1});
    add_benchmark(kernels, Order::kPairs, "pairs", {1});
    add_benchmark(kernels, Order::kChain, "chain", {2, 8});
  }
  return true;
}();

}  // namespace
}  // namespace memx::bench
