// The reference: block operations in plain C++. Bit i of a 64-bit mask belongs to byte i.
#include "core/codec/kernels.h"

#define MEMX_KERNEL

namespace memx::codecs {
namespace {

using Block = std::array<uint8_t, kBlock>;

struct Pair {
  Block first;
  Block second;
};

Block load(const uint8_t* from) { return read_number<Block>(from); }
void store(uint8_t* to, const Block& block) { write_number(to, block); }
/// A store past the cache, where the instruction set has one.
void stream(uint8_t* to, const Block& block) { store(to, block); }

template <class ByteAt>
Block block_of(ByteAt byte_at) {
  Block block;
  for (size_t i = 0; i < kBlock; ++i) block[i] = static_cast<uint8_t>(byte_at(i));
  return block;
}

Block splat(uint8_t value) {
  return block_of([&](size_t) { return value; });
}

Block both(const Block& a, const Block& b) {
  return block_of([&](size_t i) { return a[i] & b[i]; });
}

Block pick_bits(const Block& mask, const Block& if_set, const Block& if_clear) {
  return block_of([&](size_t i) { return (if_set[i] & mask[i]) | (if_clear[i] & ~mask[i]); });
}

/// Shifts each byte. Other instruction sets shift in any bits, so callers must drop those.
template <int kBits>
Block shift_left(const Block& block) {
  return block_of([&](size_t i) { return block[i] << kBits; });
}

template <int kBits>
Block shift_right(const Block& block) {
  return block_of([&](size_t i) { return block[i] >> kBits; });
}

uint64_t equal(const Block& a, const Block& b) {
  const Block same = block_of([&](size_t i) { return a[i] == b[i]; });
  uint64_t mask = 0;
  for (size_t i = 0; i < kBlock; i += 8) {
    // The product gathers the lowest bits of eight bytes in its top byte.
    mask |= (read_number<uint64_t>(&same[i]) * 0x0102040810204080 >> 56) << i;
  }
  return mask;
}

Block invert_where(uint64_t mask, const Block& block, const Block& bits) {
  return block_of([&](size_t i) { return block[i] ^ (bits[i] * (mask >> i & 1)); });
}

Block pick_where_equal(const Block& a, const Block& b, const Block& if_equal,
                       const Block& otherwise) {
  return pick_bits(block_of([&](size_t i) { return a[i] == b[i] ? 0xFF : 0; }), if_equal,
                   otherwise);
}

/// Reads half a block: its lower nibbles are the first 32 values, its upper ones the others.
Block load_nibbles(const uint8_t* from) {
  Block block;
  for (size_t i = 0; i < kBlock / 2; ++i) {
    block[i] = from[i] & 15;
    block[kBlock / 2 + i] = from[i] >> 4;
  }
  return block;
}

/// The reverse, for values below 16.
void store_nibbles(uint8_t* to, const Block& block) {
  for (size_t i = 0; i < kBlock / 2; ++i) {
    to[i] = static_cast<uint8_t>(block[i] | block[kBlock / 2 + i] << 4);
  }
}

/// For codes below 16.
Block translate(const Block& codes, const PackedTable& table) {
  return block_of([&](size_t i) { return table[codes[i]]; });
}

/// even[0], odd[0], even[1], odd[1] and so on.
Pair zip(const Block& even, const Block& odd) {
  std::array<uint8_t, 2 * kBlock> bytes;
  for (size_t i = 0; i < kBlock; ++i) {
    bytes[2 * i] = even[i];
    bytes[2 * i + 1] = odd[i];
  }
  return std::bit_cast<Pair>(bytes);
}

Pair unzip(const Block& first, const Block& second) {
  const auto bytes = std::bit_cast<std::array<uint8_t, 2 * kBlock>>(Pair{first, second});
  return {block_of([&](size_t i) { return bytes[2 * i]; }),
          block_of([&](size_t i) { return bytes[2 * i + 1]; })};
}

/// Writes the bytes in `mask` side by side. May write a whole block.
void compress(const Block& block, uint64_t mask, uint8_t* to) {
  for (; mask != 0; mask &= mask - 1) *to++ = block[std::countr_zero(mask)];
}

/// Codes 0 to 2 give a symbol (the same in every byte), 3 the next escape. May read a whole block.
Block look_up(uint64_t low, uint64_t high, const Block& first, const Block& second,
              const Block& third, const uint8_t* escapes) {
  const std::array<uint8_t, 4> symbols{first[0], second[0], third[0], 0};
  Block block = block_of([&](size_t i) { return symbols[(low >> i & 1) + 2 * (high >> i & 1)]; });
  for (uint64_t mask = low & high; mask != 0; mask &= mask - 1) {
    block[std::countr_zero(mask)] = *escapes++;
  }
  return block;
}

/// In integers, so that the floating-point environment has no say.
uint32_t fp16_magnitude(uint32_t bf16_magnitude) {
  const uint32_t exponent = bf16_magnitude >> 7;
  const uint32_t mantissa = (bf16_magnitude & 0x7F) << 3;
  if (bf16_magnitude > 0x7F80) return 0x7E00 | mantissa;
  if (exponent >= 127 + 16) return 0x7C00;
  if (exponent >= 127 - 14) return (exponent - (127 - 15)) << 10 | mantissa;
  if (exponent < 127 - 25) return 0;
  const uint32_t significand = 0x400 | mantissa;
  const uint32_t dropped = 127 - 14 - exponent;
  const uint32_t odd = significand >> dropped & 1;
  return (significand + (1U << (dropped - 1)) - 1 + odd) >> dropped;
}

Block to_fp16(Block block) {
  for (size_t i = 0; i < kBlock; i += 2) {
    const uint32_t value = read_number<uint16_t>(&block[i]);
    write_number(&block[i],
                 static_cast<uint16_t>((value & 0x8000) | fp16_magnitude(value & 0x7FFF)));
  }
  return block;
}

}  // namespace
}  // namespace memx::codecs

#include "core/codec/kernel_loops.h"

constinit const memx::codecs::Kernels memx::codecs::kPortableKernels = kernels_named("portable");
