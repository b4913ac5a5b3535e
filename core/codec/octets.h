// Bytes as the codecs see them: small numbers, read and written at any alignment.
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "core/units.h"

namespace memx::codecs {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

using Octets = std::span<const uint8_t>;
using MutableOctets = std::span<uint8_t>;

/// The kernels work on this many values at a time.
inline constexpr size_t kBlock = 64;

/// What an encoder returns in place of a size when its output would not fit.
inline constexpr size_t kNoFit = SIZE_MAX;

/// Room for a page, and for the blocks that kernels read or write past the end of its parts.
struct alignas(kBlock) Scratch : std::array<uint8_t, kPageSize + 2 * kBlock> {};

template <class T>
T read_number(const uint8_t* from) {
  T number;
  std::memcpy(&number, from, sizeof number);
  return number;
}

template <class T>
void write_number(uint8_t* to, T number) {
  std::memcpy(to, &number, sizeof number);
}

/// The size of a bit plane: one bit for each of `count` values.
constexpr size_t bit_plane_size(size_t count) { return (count + 7) / 8; }

/// Hands out untrusted input piece by piece. Not thread-safe.
class Cursor {
 public:
  explicit Cursor(Octets input) : rest_(input) {}

  /// The next `size` bytes; null if there are fewer.
  const uint8_t* take(size_t size) {
    if (size > rest_.size()) return nullptr;
    const uint8_t* piece = rest_.data();
    rest_ = rest_.subspan(size);
    return piece;
  }

  const uint8_t* end() const { return rest_.data() + rest_.size(); }
  bool at_end() const { return rest_.empty(); }

 private:
  Octets rest_;
};

}  // namespace memx::codecs
