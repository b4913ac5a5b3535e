#include "core/codec/sample.h"

#include <algorithm>
#include <cstdlib>

namespace memx::codecs {
namespace {

/// Odd, so that samples do not keep hitting one column of a matrix or one byte of an element.
size_t stride_for(size_t count, size_t samples) {
  return (std::max<size_t>(count / samples, 1) - 1) | 1;
}

/// Runs of eight from all over `values`, or all of them if they are few.
Sample sample_of(Octets values) {
  Sample sample{};
  if (values.size() <= kSampleSize) {
    std::ranges::copy(values, sample.begin());
    return sample;
  }
  const size_t stride = stride_for(values.size() / 8, kSampleSize / 8);
  for (size_t at = 0; at < kSampleSize; at += 8) std::memcpy(&sample[at], &values[at * stride], 8);
  return sample;
}

}  // namespace

std::array<Symbols, 2> commonest_values(const Kernels& kernels, Octets values, uint8_t field) {
  Sample sample = sample_of(values);
  for (uint8_t& value : sample) value &= field;
  Tallies tallies;
  const size_t different = kernels.tally(sample, std::min(values.size(), kSampleSize), tallies);

  // Descending. The insertion has no branch to mispredict.
  std::array<uint32_t, 6> best{};
  for (uint32_t entry : std::span(tallies).first(different)) {
#pragma GCC unroll 6
    for (uint32_t& place : best) {
      const uint32_t larger = std::max(place, entry);
      entry ^= place ^ larger;
      place = larger;
    }
  }
  // Places that are left over take any values not yet there.
  for (size_t place = different; place < best.size(); ++place) {
    const auto taken = [&](uint32_t entry) { return (entry & 0xFF) == best[place]; };
    while (std::ranges::any_of(std::span(best).first(place), taken)) ++best[place];
  }
  const auto value = [&](size_t place) { return static_cast<uint8_t>(best[place]); };
  return {{{value(0), value(1), value(2)}, {value(3), value(4), value(5)}}};
}

bool looks_skewed(Octets values) {
  const Sample sample = sample_of(values);
  const size_t size = std::min(values.size(), kSampleSize);
  std::array<uint16_t, 256> counts{};
  size_t equal_pairs = 0;
  for (size_t i = 0; i < size; ++i) equal_pairs += counts[sample[i]]++;
  // In noise, one pair in 256 is equal.
  return equal_pairs * 180 > size * size / 2;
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
