// The page codecs on one core: speed against memcpy, and ratio against an ideal exponent coder.
#include <algorithm>
#include <cmath>
#include <vector>

#include "bench/compare.h"
#include "bench/weights.h"
#include "core/codec/bf16_to_fp16.h"
#include "core/codec/codec.h"
#include "core/codec/kernels.h"
#include "core/sys/memory.h"

namespace memx::bench {
namespace {

constexpr size_t kReusedBuffer = 256 * kKiB;

/// What every speed benchmark starts from. The argument picks a kernel set, 0 being the fastest.
struct Arena {
  Arena(benchmark::State& state, Bytes data)
      : kernels(*codecs::supported_kernels().rbegin()[state.range(0)]),
        plain(dram_filled_with(data)),
        out(dram_filled_with(data.first(kPageSize))) {}

  /// Encodes `plain` into `store`, page after page.
  std::vector<EncodedPage> encode_into(const sys::Mapping& store, Hint hint) const {
    Encoder encoder(kernels);
    std::vector<EncodedPage> pages;
    std::byte* end = store.data();
    for (size_t at = 0; at < kWorkingSet; at += kPageSize) {
      const EncodedPage page = encoder.encode(plain.bytes().subspan(at, kPageSize), hint);
      pages.push_back({page.codec, {end, page.bytes.size()}});
      end = std::copy(page.bytes.begin(), page.bytes.end(), end);
    }
    return pages;
  }

  /// One large call, which lets the C library use streaming stores too.
  void copy() const { std::memcpy(out.data(), plain.data(), kWorkingSet); }

  const codecs::Kernels& kernels;
  sys::Mapping plain;
  sys::Mapping out;
};

/// Decodes the working set, wrapping around after `window` bytes of output.
void decode_into(benchmark::State& state, const Format& format, size_t window, double target) {
  const Data data = weights(state, format);
  if (data.empty()) return;
  const Arena arena(state, data);
  const sys::Mapping store = dram_filled_with(data);
  const std::vector<EncodedPage> pages = arena.encode_into(store, format.hint());
  const auto stores =
      window == kWorkingSet ? Decoder::Stores::kStreaming : Decoder::Stores::kCached;
  Decoder decoder(arena.kernels);
  const auto decode = [&] {
    for (size_t i = 0; i < pages.size(); ++i) {
      const PageOut out(arena.out.data() + i * kPageSize % window, kPageSize);
      MEMX_CHECK(decoder.decode(pages[i], out, stores).ok());
    }
    Decoder::finish_streaming();
  };
  const auto copy = [&] {
    for (size_t at = 0; at < kWorkingSet; at += window) {
      std::memcpy(arena.out.data(), arena.plain.data() + at, window);
      benchmark::ClobberMemory();
    }
  };
  decode();
  MEMX_CHECK(std::memcmp(arena.out.data(), arena.plain.bytes().last(window).data(), window) == 0);
  compare(state, {kWorkingSet, decode, copy, state.range(0) == 0 ? target : 0});
}

void codec_decode_to_dram(benchmark::State& state, const Format& format, double target) {
  decode_into(state, format, kWorkingSet, target);
}

void codec_decode_to_cache(benchmark::State& state, const Format& format) {
  decode_into(state, format, kReusedBuffer, 0);
}

void codec_encode(benchmark::State& state, const Format& format, double target) {
  const Data data = weights(state, format);
  if (data.empty()) return;
  const Arena arena(state, data);
  Encoder encoder(arena.kernels);
  const auto encode = [&] {
    for (size_t at = 0; at < kWorkingSet; at += kPageSize) {
      benchmark::DoNotOptimize(
          encoder.encode(arena.plain.bytes().subspan(at, kPageSize), format.hint()));
    }
  };
  compare(state, {kWorkingSet, encode, [&] { arena.copy(); }, state.range(0) == 0 ? target : 0});
}

/// The page's size with its exponents at their entropy, no tables, and all other bits raw.
double ideal_size(Bytes page, const Format& format) {
  std::array<double, 256> counts{};
  for (size_t end = format.width; end <= page.size(); end += format.width) {
    uint16_t top = 0;
    std::memcpy(&top, &page[end - sizeof top], sizeof top);
    ++counts[(top & 0x7FFF) >> (15 - format.exponent_bits)];
  }
  const double elements = static_cast<double>(page.size()) / static_cast<double>(format.width);
  double bits = 8 * static_cast<double>(page.size()) - elements * format.exponent_bits;
  for (const double count : counts) bits += count > 0 ? count * std::log2(elements / count) : 0;
  return bits / 8;
}

/// The argument is the effort. `ratio` is the share of the ideal compression that is reached.
void codec_size(benchmark::State& state, const Format& format) {
  const Data data = weights(state, format);
  if (data.empty()) return;
  Encoder encoder;
  double stored = 0;
  while (state.KeepRunning()) {
    for (size_t at = 0; at < data.size(); at += kPageSize) {
      const Bytes page = Bytes(data).subspan(at, kPageSize);
      stored += static_cast<double>(encoder.encode(page, format.hint(state.range(0))).bytes.size());
    }
  }
  double ideal = 0;
  for (size_t at = 0; at < data.size(); at += kPageSize) {
    ideal += ideal_size(Bytes(data).subspan(at, kPageSize), format);
  }
  state.counters["compression"] = static_cast<double>(data.size()) / stored;
  state.counters["ideal_compression"] = static_cast<double>(data.size()) / ideal;
  state.counters["ratio"] = ideal / stored;
  state.counters["target"] = 0.97;
}

void fastest(benchmark::internal::Benchmark* benchmark) {
  benchmark->Apply(as_comparison)->ArgName("kernels")->Arg(0);
}

void every_kernel_set(benchmark::internal::Benchmark* benchmark) {
  const auto sets = static_cast<int>(codecs::supported_kernels().size());
  benchmark->Apply(as_comparison)->ArgName("kernels")->DenseRange(0, sets - 1);
}

void efforts(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(1)->Unit(benchmark::kMillisecond)->ArgName("effort")->Arg(0)->Arg(9);
}

BENCHMARK_CAPTURE(codec_decode_to_dram, bf16, kBf16, 0.9)->Apply(every_kernel_set);
BENCHMARK_CAPTURE(codec_decode_to_dram, packed, kPackedBf16, 0)->Apply(every_kernel_set);
BENCHMARK_CAPTURE(codec_decode_to_dram, fp16, kFp16, 0)->Apply(fastest);
BENCHMARK_CAPTURE(codec_decode_to_dram, fp32, kFp32, 0)->Apply(fastest);
BENCHMARK_CAPTURE(codec_decode_to_cache, bf16, kBf16)->Apply(fastest);
BENCHMARK_CAPTURE(codec_decode_to_cache, packed, kPackedBf16)->Apply(fastest);
BENCHMARK_CAPTURE(codec_encode, bf16, kBf16, 0.6)->Apply(every_kernel_set);
BENCHMARK_CAPTURE(codec_encode, packed, kPackedBf16, 0)->Apply(every_kernel_set);
BENCHMARK_CAPTURE(codec_encode, fp16, kFp16, 0)->Apply(fastest);
BENCHMARK_CAPTURE(codec_encode, fp32, kFp32, 0)->Apply(fastest);
BENCHMARK_CAPTURE(codec_size, bf16, kBf16)->Apply(efforts);
BENCHMARK_CAPTURE(codec_size, fp16, kFp16)->Apply(efforts);
BENCHMARK_CAPTURE(codec_size, fp32, kFp32)->Apply(efforts);

}  // namespace
}  // namespace memx::bench
