// The layout of the packed form of BF16. docs/codecs.md describes it.
#pragma once

#include "core/codec/octets.h"

namespace memx::codecs {

/// A block of kBlock values is their 4-bit codes, then their low bytes.
inline constexpr size_t kPackedCodesSize = kBlock / 2;
inline constexpr size_t kPackedBlockSize = kPackedCodesSize + kBlock;

/// The high bytes that the codes stand for.
using PackedTable = std::array<uint8_t, 16>;

/// A value's 16-bit position in the page, then the high byte that replaces its code's.
inline constexpr size_t kExceptionSize = 3;

inline size_t exception_position(const uint8_t* exception) {
  return read_number<uint16_t>(exception);
}

inline uint8_t exception_high_byte(const uint8_t* exception) { return exception[2]; }

inline void write_exception(uint8_t* to, size_t position, uint8_t high_byte) {
  write_number(to, static_cast<uint16_t>(position));
  to[2] = high_byte;
}

/// The blocks, the table, the exceptions, and the 16-bit number of values.
constexpr size_t packed_size(size_t blocks, size_t exceptions) {
  return blocks * kPackedBlockSize + sizeof(PackedTable) + exceptions * kExceptionSize +
         sizeof(uint16_t);
}

/// The parts of a valid page, from parse_packed().
struct PackedPage {
  const uint8_t* blocks;
  size_t block_count;
  PackedTable table;
  /// Their positions rise. The number of values follows them and reads as one more position, past
  /// the last block, so a walk needs no other test for their end.
  const uint8_t* exceptions;
  size_t exception_count;
};

}  // namespace memx::codecs
