// The loops behind Kernels, written once over blocks of 64 bytes.
//
// Each kernels_*.cpp includes this last, having defined MEMX_KERNEL (the attributes that select
// its instruction set) and, in the unnamed namespace, Block, Pair and the operations on them.
// kernels_portable.cpp says what each operation means. Attributes are used rather than compiler
// flags so that no shared inline function is ever compiled for a CPU that may not be there.
#pragma once

#include <algorithm>
#include <numeric>

#include "core/codec/kernels.h"

namespace memx::codecs {
namespace {

/// How far ahead of its reads a loop over cold memory prefetches.
inline constexpr size_t kPrefetchDistance = 2 * kKiB;

MEMX_KERNEL inline void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

MEMX_KERNEL inline Block load_cold(const uint8_t* from) {
  prefetch(reinterpret_cast<uintptr_t>(from) + kPrefetchDistance);
  return load(from);
}

/// The first `count` bits, fewer than 64.
MEMX_KERNEL inline uint64_t first_bits(uint64_t bits, size_t count) {
  return bits & ((uint64_t{1} << count) - 1);
}

MEMX_KERNEL inline uint64_t read_last_bits(const uint8_t* from, size_t count) {
  uint64_t bits = 0;
  std::memcpy(&bits, from, bit_plane_size(count));
  return first_bits(bits, count);
}

MEMX_KERNEL inline void write_last_bits(uint8_t* to, uint64_t bits, size_t count) {
  bits = first_bits(bits, count);
  std::memcpy(to, &bits, bit_plane_size(count));
}

/// From the two upper bytes of floats to {sign and mantissa, exponent}.
MEMX_KERNEL inline Pair isolate_exponent(Block lower, Block upper) {
  return {pick_bits(splat(0x80), upper, lower),
          pick_bits(splat(0x01), shift_right<7>(lower), shift_left<1>(upper))};
}

MEMX_KERNEL inline Pair restore_exponent(Block rest, Block exponent) {
  return {pick_bits(splat(0x80), shift_left<7>(exponent), rest),
          pick_bits(splat(0x80), rest, shift_right<1>(exponent))};
}

template <Shape kShape>
MEMX_KERNEL void split_as(const uint8_t* in, size_t blocks, uint8_t* planes, size_t stride) {
  constexpr size_t kWidth = width_of(kShape);
  for (; blocks > 0; --blocks, in += kWidth * kBlock, planes += kBlock) {
    if constexpr (kWidth == 1) {
      store(planes, load_cold(in));
    } else {
      Pair top = unzip(load_cold(in), load_cold(in + kBlock));
      if constexpr (kWidth == 4) {
        const Pair later = unzip(load_cold(in + 2 * kBlock), load_cold(in + 3 * kBlock));
        const Pair even = unzip(top.first, later.first);
        const Pair odd = unzip(top.second, later.second);
        store(planes, even.first);
        store(planes + stride, odd.first);
        top = {even.second, odd.second};
      }
      if constexpr (kShape >= Shape::kBf16) top = isolate_exponent(top.first, top.second);
      store(planes + (kWidth - 2) * stride, top.first);
      store(planes + (kWidth - 1) * stride, top.second);
    }
  }
}

MEMX_KERNEL inline void split(Shape shape, const uint8_t* in, size_t blocks, uint8_t* planes,
                              size_t stride) {
  switch (shape) {
    case Shape::kOneByte:
      return split_as<Shape::kOneByte>(in, blocks, planes, stride);
    case Shape::kTwoBytes:
      return split_as<Shape::kTwoBytes>(in, blocks, planes, stride);
    case Shape::kFourBytes:
      return split_as<Shape::kFourBytes>(in, blocks, planes, stride);
    case Shape::kBf16:
      return split_as<Shape::kBf16>(in, blocks, planes, stride);
    case Shape::kFp32:
      return split_as<Shape::kFp32>(in, blocks, planes, stride);
  }
}

MEMX_KERNEL inline void emit(uint8_t* to, Block block, bool streaming) {
  streaming ? stream(to, block) : store(to, block);
}

MEMX_KERNEL inline void emit(uint8_t* to, Pair pair, bool streaming) {
  emit(to, pair.first, streaming);
  emit(to + kBlock, pair.second, streaming);
}

template <Shape kShape>
MEMX_KERNEL void merge_as(Planes planes, size_t blocks, uint8_t* out, bool streaming) {
  constexpr size_t kWidth = width_of(kShape);
  for (size_t at = 0; at < blocks * kBlock; at += kBlock, out += kWidth * kBlock) {
    if constexpr (kWidth == 1) {
      emit(out, load_cold(planes[0] + at), streaming);
    } else {
      Pair top{load_cold(planes[kWidth - 2] + at), load(planes[kWidth - 1] + at)};
      if constexpr (kShape >= Shape::kBf16) top = restore_exponent(top.first, top.second);
      if constexpr (kWidth == 2) {
        emit(out, zip(top.first, top.second), streaming);
      } else {
        const Pair even = zip(load_cold(planes[0] + at), top.first);
        const Pair odd = zip(load_cold(planes[1] + at), top.second);
        emit(out, zip(even.first, odd.first), streaming);
        emit(out + 2 * kBlock, zip(even.second, odd.second), streaming);
      }
    }
  }
}

MEMX_KERNEL inline void merge(Shape shape, Planes planes, size_t blocks, uint8_t* out,
                              bool streaming) {
  switch (shape) {
    case Shape::kOneByte:
      return merge_as<Shape::kOneByte>(planes, blocks, out, streaming);
    case Shape::kTwoBytes:
      return merge_as<Shape::kTwoBytes>(planes, blocks, out, streaming);
    case Shape::kFourBytes:
      return merge_as<Shape::kFourBytes>(planes, blocks, out, streaming);
    case Shape::kBf16:
      return merge_as<Shape::kBf16>(planes, blocks, out, streaming);
    case Shape::kFp32:
      return merge_as<Shape::kFp32>(planes, blocks, out, streaming);
  }
}

/// The 2-bit codes of a block.
struct Codes {
  uint64_t low;
  uint64_t high;
};

MEMX_KERNEL inline Codes codes_of(Block values, Block first, Block second, Block third) {
  const uint64_t is_first = equal(values, first);
  return {~(is_first | equal(values, third)), ~(is_first | equal(values, second))};
}

MEMX_KERNEL inline size_t encode_tier(const uint8_t* values, size_t count, uint8_t field,
                                      Symbols symbols, uint8_t* codes, uint8_t* escapes,
                                      uintptr_t upcoming) {
  const Block mask = splat(field);
  const Block first = splat(symbols[0]), second = splat(symbols[1]), third = splat(symbols[2]);
  uint8_t* high_codes = codes + bit_plane_size(count);
  const size_t blocks = count / kBlock;
  size_t escaped = 0;
  for (size_t i = 0; i < blocks; ++i) {
    prefetch(upcoming + i * kBlock);
    const Block block = both(load(values + i * kBlock), mask);
    const auto [low, high] = codes_of(block, first, second, third);
    write_number(codes + 8 * i, low);
    write_number(high_codes + 8 * i, high);
    compress(block, low & high, escapes + escaped);
    escaped += std::popcount(low & high);
  }
  if (const size_t rest = count % kBlock; rest > 0) {
    const Block block = both(load(values + blocks * kBlock), mask);
    const auto [low, high] = codes_of(block, first, second, third);
    write_last_bits(codes + 8 * blocks, low, rest);
    write_last_bits(high_codes + 8 * blocks, high, rest);
    compress(block, low & high, escapes + escaped);
    escaped += std::popcount(first_bits(low & high, rest));
  }
  return escaped;
}

MEMX_KERNEL inline size_t decode_tier(const uint8_t* codes, size_t count, Symbols symbols,
                                      const uint8_t* escapes, uint8_t* values, uintptr_t upcoming) {
  const Block first = splat(symbols[0]), second = splat(symbols[1]), third = splat(symbols[2]);
  const uint8_t* high_codes = codes + bit_plane_size(count);
  const size_t blocks = count / kBlock;
  size_t used = 0;
  for (size_t i = 0; i < blocks; ++i) {
    prefetch(upcoming + i * kBlock);
    const auto low = read_number<uint64_t>(codes + 8 * i);
    const auto high = read_number<uint64_t>(high_codes + 8 * i);
    store(values + i * kBlock, look_up(low, high, first, second, third, escapes + used));
    used += std::popcount(low & high);
  }
  if (const size_t rest = count % kBlock; rest > 0) {
    const uint64_t low = read_last_bits(codes + 8 * blocks, rest);
    const uint64_t high = read_last_bits(high_codes + 8 * blocks, rest);
    store(values + blocks * kBlock, look_up(low, high, first, second, third, escapes + used));
    used += std::popcount(low & high);
  }
  return used;
}

MEMX_KERNEL inline void pack_bit(const uint8_t* values, size_t count, uint8_t bit, uint8_t* out) {
  const Block mask = splat(bit);
  for (; count >= kBlock; count -= kBlock, values += kBlock, out += 8) {
    write_number(out, equal(both(load(values), mask), mask));
  }
  if (count > 0) write_last_bits(out, equal(both(load(values), mask), mask), count);
}

MEMX_KERNEL inline void unpack_bit(const uint8_t* in, size_t count, uint8_t bit, uint8_t* values) {
  const Block mask = splat(bit);
  for (; count >= kBlock; count -= kBlock, values += kBlock, in += 8) {
    store(values, invert_where(read_number<uint64_t>(in), load(values), mask));
  }
  if (count > 0) store(values, invert_where(read_last_bits(in, count), load(values), mask));
}

MEMX_KERNEL inline void encode_packed(const uint8_t* low_bytes, const uint8_t* high_bytes,
                                      size_t blocks, PackedTable table, uint8_t* out,
                                      uint8_t* exceptions) {
  for (size_t first = 0; first < blocks * kBlock; first += kBlock, out += kPackedBlockSize) {
    const Block high = load(high_bytes + first);
    Block codes = splat(0);
#pragma GCC unroll 15
    for (size_t code = 1; code < table.size(); ++code) {
      codes = pick_where_equal(high, splat(table[code]), splat(static_cast<uint8_t>(code)), codes);
    }
    store_nibbles(out, codes);
    store(out + kPackedCodesSize, load(low_bytes + first));
    for (uint64_t wrong = ~equal(translate(codes, table), high); wrong != 0; wrong &= wrong - 1) {
      const size_t position = first + std::countr_zero(wrong);
      write_exception(exceptions, position, high_bytes[position]);
      exceptions += kExceptionSize;
    }
  }
}

/// In each byte of a block, its own place.
inline constexpr auto kPlaces = [] {
  std::array<uint8_t, kBlock> places{};
  std::iota(places.begin(), places.end(), uint8_t{0});
  return places;
}();

MEMX_KERNEL inline void decode_packed(const PackedPage& page, uint8_t* out, bool streaming) {
  // Copies, since for all the compiler knows a store could change `page`.
  const PackedTable table = page.table;
  const size_t count = page.block_count * kBlock;
  const uint8_t* block = page.blocks;
  const uint8_t* exception = page.exceptions;
  for (size_t end = kBlock; end <= count; end += kBlock) {
    prefetch(reinterpret_cast<uintptr_t>(block) + kPrefetchDistance);
    Block high = translate(load_nibbles(block), table);
    // In registers, because what has been streamed out is slow to change.
    for (; exception_position(exception) < end; exception += kExceptionSize) {
      const Block place = splat(static_cast<uint8_t>(exception_position(exception) % kBlock));
      high = pick_where_equal(load(kPlaces.data()), place, splat(exception_high_byte(exception)),
                              high);
    }
    emit(out, zip(load_cold(block + kPackedCodesSize), high), streaming);
    block += kPackedBlockSize;
    out += 2 * kBlock;
  }
}

MEMX_KERNEL inline uint8_t bits_unlike(uint8_t model, Octets values) {
  uint8_t unlike = 0;
  for (const uint8_t value : values) unlike |= value ^ model;
  return unlike;
}

MEMX_KERNEL inline uint8_t varying_bits(Octets values) {
  // Mantissas show all their bits at once.
  if (values.size() > kBlock && bits_unlike(values[0], values.first(kBlock)) == 0xFF) return 0xFF;
  return bits_unlike(values[0], values);
}

/// One comparison for each different value. With the dozen of an exponent plane, that beats a
/// histogram, whose increments wait for one another.
MEMX_KERNEL inline size_t tally(const Sample& sample, size_t size, Tallies& tallies) {
  std::array<uint64_t, kSampleSize / kBlock> uncounted{};
  for (size_t i = 0; i < size / kBlock; ++i) uncounted[i] = UINT64_MAX;
  if (size < kSampleSize) uncounted[size / kBlock] = first_bits(UINT64_MAX, size % kBlock);

  size_t different = 0;
#pragma GCC unroll 4
  for (size_t first = 0; first < uncounted.size(); ++first) {
    while (uncounted[first] != 0) {
      const uint8_t value = sample[first * kBlock + std::countr_zero(uncounted[first])];
      uint32_t count = 0;
      for (size_t i = first; i < uncounted.size(); ++i) {
        const uint64_t same = equal(load(&sample[i * kBlock]), splat(value)) & uncounted[i];
        count += std::popcount(same);
        uncounted[i] ^= same;
      }
      tallies[different++] = count << 8 | value;
    }
  }
  return different;
}

/// Common values are counted by comparison, since increments of one counter wait for one another.
MEMX_KERNEL inline Histogram histogram(const uint8_t* values, size_t blocks,
                                       std::array<Symbols, 2> common, uint8_t* others) {
  const auto known = std::bit_cast<std::array<uint8_t, sizeof common>>(common);
  std::array<uint32_t, known.size()> known_counts{};
  size_t other_count = 0;
  for (; blocks > 0; --blocks, values += kBlock) {
    const Block block = load(values);
    uint64_t unknown = UINT64_MAX;
#pragma GCC unroll 6
    for (size_t i = 0; i < known.size(); ++i) {
      const uint64_t same = equal(block, splat(known[i]));
      known_counts[i] += std::popcount(same);
      unknown ^= same;
    }
    compress(block, unknown, others + other_count);
    other_count += std::popcount(unknown);
  }
  Histogram counts{};
  for (size_t i = 0; i < known.size(); ++i) counts[known[i]] = known_counts[i];
  for (const uint8_t value : Octets(others, other_count)) ++counts[value];
  return counts;
}

MEMX_KERNEL inline size_t count_nonzero(Octets values, size_t limit) {
  size_t found = 0;
  size_t at = 0;
  for (; at + kBlock <= values.size(); at += kBlock) {
    found += std::popcount(~equal(load(&values[at]), splat(0)));
    if (found > limit) return found;
  }
  for (; at < values.size(); ++at) found += values[at] != 0;
  return found;
}

MEMX_KERNEL inline size_t count_words(Octets values, uint64_t first, uint64_t second) {
  size_t found = 0;
  for (size_t i = 0; i < values.size() / 8; ++i) {
    const auto word = read_number<uint64_t>(values.data() + 8 * i);
    found += (word == first) | (word == second);
  }
  return found;
}

MEMX_KERNEL inline void convert_blocks(const uint8_t* in, size_t blocks, uint8_t* out) {
  for (size_t at = 0; at < blocks * kBlock; at += kBlock) store(out + at, to_fp16(load(in + at)));
}

constexpr Kernels kernels_named(const char* name) {
  return {name,     split,      merge,         encode_tier,   decode_tier,
          pack_bit, unpack_bit, encode_packed, decode_packed, varying_bits,
          tally,    histogram,  count_nonzero, count_words,   convert_blocks};
}

}  // namespace
}  // namespace memx::codecs
