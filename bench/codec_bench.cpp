// The page codecs on one core: speed against memcpy, and ratio against an ideal exponent coder.
// The weights are those of the safetensors file in $MEMX_BENCH_MODEL, else generated.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <vector>

#include "bench/compare.h"
#include "core/codec/bf16_to_fp16.h"
#include "core/codec/codec.h"
#include "core/codec/kernels.h"
#include "core/sys/file.h"
#include "core/sys/memory.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

/// Far above any one core's share of a last-level cache.
constexpr size_t kWorkingSet = 256 * kMiB;
constexpr size_t kReusedBuffer = 256 * kKiB;

struct Format {
  /// As safetensors names it.
  const char* dtype;
  Element element;
  size_t width;
  int exponent_bits;
  bool packed = false;

  Hint hint(int64_t effort = 0) const {
    return {element, Role::kWeight, static_cast<uint8_t>(effort), packed};
  }
};

constexpr Format kBf16{"BF16", Element::kBf16, 2, 8};
constexpr Format kPackedBf16{"BF16", Element::kBf16, 2, 8, true};
constexpr Format kFp16{"F16", Element::kFp16, 2, 5};
constexpr Format kFp32{"F32", Element::kFp32, 4, 8};

using Data = std::vector<std::byte>;

/// The whole pages of the file's weight tensors of that type, up to kWorkingSet.
Result<Data> read_weights(const std::string& path, const Format& format) {
  MEMX_ASSIGN(const auto file, sys::File::open(path, sys::File::Caching::kBuffered));
  uint64_t header_size = 0;
  MEMX_TRY(file.read(0, std::as_writable_bytes(std::span(&header_size, 1))));
  if (header_size > 100 * kMiB) return fail(EINVAL, "{}: not a safetensors file", path);
  std::string header(header_size, ' ');
  MEMX_TRY(file.read(sizeof header_size, std::as_writable_bytes(std::span(header))));

  Data data;
  try {
    const auto tensors = nlohmann::json::parse(header);
    for (const auto& [name, tensor] : tensors.items()) {
      if (!name.ends_with("weight") || tensor.at("dtype") != format.dtype) continue;
      const auto [begin, end] = tensor.at("data_offsets").get<std::array<uint64_t, 2>>();
      const size_t size = std::min(round_down(end - begin, kPageSize), kWorkingSet - data.size());
      data.resize(data.size() + size);
      MEMX_TRY(file.read(sizeof header_size + header_size + begin, std::span(data).last(size)));
    }
  } catch (const nlohmann::json::exception& error) {
    return fail(EINVAL, "{}: not a safetensors file: {}", path, error.what());
  }
  return data;
}

/// BF16 values as `format`. FP32 gets random low bits, as trained weights have.
Data cast(Data bf16, const Format& format) {
  if (format.element == Element::kFp16) bf16_to_fp16(bf16, bf16);
  if (format.element != Element::kFp32) return bf16;
  Data wide = test::random_bytes(bf16.size(), 1);
  for (size_t i = 0; i < wide.size() / 4; ++i) std::memcpy(&wide[4 * i + 2], &bf16[2 * i], 2);
  return wide;
}

/// Sets the label. Empty, with the benchmark failed, if the model cannot be read.
Data weights(benchmark::State& state, const Format& format) {
  if (const char* path = std::getenv("MEMX_BENCH_MODEL"); path != nullptr && *path != '\0') {
    Result<Data> real = read_weights(path, format);
    if (!real.ok()) {
      state.SkipWithError(std::string(real.status().message()).c_str());
      return {};
    }
    state.SetLabel("real");
    if (!real->empty()) return *std::move(real);
  }
  state.SetLabel("generated");
  return cast(test::bf16_weights(16 * kMiB, 1), format);
}

/// Huge pages, like the pager's frames, filled with copies of `pattern`.
sys::Mapping dram_filled_with(Bytes pattern) {
  sys::Mapping memory = *sys::Mapping::create(kWorkingSet, kFrameSize);
  sys::use_huge_pages(memory.bytes(), true);
  for (size_t at = 0; at < kWorkingSet; at += pattern.size()) {
    std::memcpy(memory.data() + at, pattern.data(), std::min(pattern.size(), kWorkingSet - at));
  }
  return memory;
}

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
