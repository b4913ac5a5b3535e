// The weights of the safetensors file in $MEMX_BENCH_MODEL, else generated ones.
#pragma once

#include <benchmark/benchmark.h>

#include <vector>

#include "core/codec/codec.h"
#include "core/sys/memory.h"

namespace memx::bench {

/// Far above any one core's share of a last-level cache.
inline constexpr size_t kWorkingSet = 256 * kMiB;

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

inline constexpr Format kBf16{"BF16", Element::kBf16, 2, 8};
inline constexpr Format kPackedBf16{"BF16", Element::kBf16, 2, 8, true};
inline constexpr Format kFp16{"F16", Element::kFp16, 2, 5};
inline constexpr Format kFp32{"F32", Element::kFp32, 4, 8};

using Data = std::vector<std::byte>;

/// Sets the label. Empty, with the benchmark failed, if the model cannot be read.
Data weights(benchmark::State& state, const Format& format);

/// kWorkingSet of huge pages, like the pager's frames, filled with copies of `pattern`.
sys::Mapping dram_filled_with(Bytes pattern);

}  // namespace memx::bench
