#include "core/codec/sample.h"

#include <algorithm>
#include <cstdlib>

namespace memx::codecs {
namespace {

/// As many as a one-byte counter holds.
constexpr size_t kSamples = 255;

using Histogram = std::array<uint8_t, 256>;

/// Odd, so that samples do not keep hitting one column of a matrix or one byte of an element.
size_t stride_for(size_t count, size_t samples) {
  return (std::max<size_t>(count / samples, 1) - 1) | 1;
}

Histogram sample(Octets values, size_t samples, uint8_t field) {
  Histogram counts{};
  const size_t stride = stride_for(values.size(), samples);
#pragma GCC unroll 4
  for (size_t i = 0; i < samples; ++i) ++counts[values[i * stride] & field];
  return counts;
}

}  // namespace

std::array<Symbols, 2> commonest_values(Octets values, uint8_t field) {
  // The fewer the values, the less a wrong order costs.
  const size_t samples = std::min({values.size(), 32 + values.size() / 16, kSamples});
  const Histogram counts = sample(values, samples, field);
  // Count above value, in descending order. The insertion has no branch to mispredict.
  std::array<uint32_t, 6> best{};
  for (uint32_t group = 0; group < counts.size(); group += 8) {
    if (read_number<uint64_t>(&counts[group]) == 0) continue;
    for (uint32_t value = group; value < group + 8; ++value) {
      uint32_t entry = uint32_t{counts[value]} << 8 | value;
#pragma GCC unroll 6
      for (uint32_t& place : best) {
        const uint32_t larger = std::max(place, entry);
        entry ^= place ^ larger;
        place = larger;
      }
    }
  }
  // A group has eight values, so all six places hold different ones.
  const auto value = [&](size_t place) { return static_cast<uint8_t>(best[place]); };
  return {{{value(0), value(1), value(2)}, {value(3), value(4), value(5)}}};
}

bool looks_skewed(Octets values) {
  // Pairs of equal samples: one in 256 for noise.
  const size_t samples = std::min(values.size(), kSamples);
  size_t equal_pairs = 0;
  for (const size_t count : sample(values, samples, 0xFF)) equal_pairs += count * count - count;
  return equal_pairs * 180 > samples * samples;
}

bool looks_pruned(const Kernels& kernels, Octets values) {
  const size_t size = std::min(values.size(), 4 * kBlock);
  const size_t limit = size * 2 / 3;
  return kernels.count_nonzero(values.subspan((values.size() - size) / 2, size), limit) <= limit;
}

bool looks_repetitive(const Kernels& kernels, Octets values) {
  const size_t words = values.size() / 8;
  if (words < 4) return false;
  const auto word = [&](size_t index) { return read_number<uint64_t>(&values[8 * index]); };
  return kernels.count_words(values, word(words / 4), word(words * 2 / 3)) > 2;
}

bool looks_smooth(Octets values, int step) {
  constexpr size_t kPlaces = 32;
  const size_t count = values.size() / 2;
  if (count < kPlaces + 2) return false;
  const size_t stride = stride_for(count - 2, kPlaces);
  const auto value = [&](size_t index) -> int { return read_number<uint16_t>(&values[2 * index]); };
  size_t smooth = 0;
  for (size_t at = 0; at < kPlaces * stride; at += stride) {
    const int rise = value(at + 1) - value(at);
    const int next_rise = value(at + 2) - value(at + 1);
    smooth += std::abs(rise) < step;
    smooth += (std::abs(rise) >= step) & ((rise & 0xFF) != 0) & (((rise - next_rise) & 0xFF) == 0);
  }
  return smooth >= kPlaces * 3 / 4;
}

}  // namespace memx::codecs
