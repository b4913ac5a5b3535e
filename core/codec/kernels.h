// The codecs' inner loops, once per instruction set. All sets give the same bytes.
#pragma once

#include "core/codec/octets.h"
#include "core/codec/packed_format.h"

namespace memx::codecs {

/// How elements are cut into planes of one byte each. Encoded pages hold these numbers.
enum class Shape : uint8_t {
  kOneByte = 0,
  kTwoBytes = 1,
  kFourBytes = 2,
  /// Two bytes, regrouped: the exponent is the upper plane, sign and mantissa the lower.
  kBf16 = 3,
  /// Four bytes, the upper two regrouped as for kBf16.
  kFp32 = 4,
};

inline constexpr size_t kMaxWidth = 4;

constexpr size_t width_of(Shape shape) {
  if (shape == Shape::kOneByte) return 1;
  return shape == Shape::kTwoBytes || shape == Shape::kBf16 ? 2 : 4;
}

/// Least significant first; width_of(shape) of them are used.
using Planes = std::array<const uint8_t*, kMaxWidth>;

/// The values that a tier's codes 0, 1 and 2 stand for. When encoding, they all differ.
using Symbols = std::array<uint8_t, 3>;

inline constexpr size_t kSampleSize = 4 * kBlock;
using Sample = std::array<uint8_t, kSampleSize>;

/// For each value that occurs, how often it does times 256, plus the value.
using Tallies = std::array<uint32_t, kSampleSize>;

/// How often each value occurs, in a page or less.
using Histogram = std::array<uint32_t, 256>;

/// Stateless, so thread-safe. An argument called padded must have a block of room after its
/// last value; all others are touched only within their size.
struct Kernels {
  const char* name;

  /// Cuts whole blocks of elements into planes, which start `stride` bytes apart.
  void (*split)(Shape shape, const uint8_t* elements, size_t blocks, uint8_t* planes,
                size_t stride);
  /// The reverse. Streaming needs `elements` aligned to kBlock.
  void (*merge)(Shape shape, Planes planes, size_t blocks, uint8_t* elements, bool streaming);

  /// Writes the two bit planes of codes for the bits in `field` of each value, and the values
  /// that are no symbol to `padded_escapes`. Returns the number of those. Meanwhile prefetches
  /// `count` bytes at `upcoming`, which is never dereferenced.
  size_t (*encode_tier)(const uint8_t* padded_values, size_t count, uint8_t field, Symbols symbols,
                        uint8_t* codes, uint8_t* padded_escapes, uintptr_t upcoming);
  /// The reverse. Returns the escapes used, at most `count`.
  size_t (*decode_tier)(const uint8_t* codes, size_t count, Symbols symbols,
                        const uint8_t* padded_escapes, uint8_t* padded_values, uintptr_t upcoming);

  /// Writes the bit plane of `bit`, a mask with one bit set.
  void (*pack_bit)(const uint8_t* padded_values, size_t count, uint8_t bit, uint8_t* bit_plane);
  /// Inverts `bit` in the values that have a one in the bit plane.
  void (*unpack_bit)(const uint8_t* bit_plane, size_t count, uint8_t bit, uint8_t* padded_values);

  /// Writes blocks of the packed form, and an exception for each high byte that the table lacks.
  void (*encode_packed)(const uint8_t* low_bytes, const uint8_t* high_bytes, size_t blocks,
                        PackedTable table, uint8_t* out, uint8_t* exceptions);
  /// Writes the values of all the page's blocks. Streaming needs `elements` aligned to kBlock.
  void (*decode_packed)(const PackedPage& page, uint8_t* elements, bool streaming);

  /// The bits that are not the same in all values. There is at least one value.
  uint8_t (*varying_bits)(Octets values);
  /// Counts the first `size` values, and returns the number of different ones.
  size_t (*tally)(const Sample& sample, size_t size, Tallies& tallies);
  /// Counts the values of whole blocks. It is fast if most are among `common`, which all differ.
  Histogram (*histogram)(const uint8_t* values, size_t blocks, std::array<Symbols, 2> common,
                         uint8_t* padded_spare);
  /// Exact up to `limit`; beyond it, some larger number.
  size_t (*count_nonzero)(Octets values, size_t limit);
  /// How many of the whole 8-byte words equal one of the two.
  size_t (*count_words)(Octets values, uint64_t first, uint64_t second);

  /// Converts whole blocks of kBlock bytes, also in place.
  void (*bf16_to_fp16)(const uint8_t* in, size_t blocks, uint8_t* out);
};

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
#elif defined(__aarch64__)
extern const Kernels kNeonKernels;
#endif

/// The sets that this CPU can run, from the portable one to the fastest.
std::span<const Kernels* const> supported_kernels();

inline const Kernels& fastest_kernels() { return *supported_kernels().back(); }

}  // namespace memx::codecs
