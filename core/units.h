// Sizes and the arithmetic on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace memx {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

/// A page is encoded alone: the unit of random access, deduplication and statistics.
inline constexpr size_t kPageSize = 16 * kKiB;
/// A frame is one huge page: the unit of bulk movement.
inline constexpr size_t kFrameSize = 2 * kMiB;
inline constexpr size_t kPagesPerFrame = kFrameSize / kPageSize;
/// Offsets, lengths and buffers of direct I/O are multiples of this.
inline constexpr size_t kDiskBlock = 4 * kKiB;

using PageOut = std::span<std::byte, kPageSize>;

/// A NUMA node, numbered densely from 0 among the nodes that the process may use.
enum class Node : uint8_t {};

constexpr uint64_t divide_up(uint64_t value, uint64_t unit) {
  return value / unit + (value % unit == 0 ? 0 : 1);
}
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }
constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value - value % unit; }
/// What is left of `whole` after `part`, and 0 if that is more.
constexpr uint64_t left_after(uint64_t whole, uint64_t part) {
  return whole > part ? whole - part : 0;
}

/// Consecutive pages.
struct PageRange {
  uint64_t first = 0;
  uint64_t count = 0;

  /// Every page that the bytes touch.
  static constexpr PageRange covering(uint64_t offset, uint64_t length) {
    const uint64_t first_page = offset / kPageSize;
    return {first_page, length == 0 ? 0 : divide_up(offset + length, kPageSize) - first_page};
  }
  constexpr uint64_t end() const { return first + count; }
  /// What is left from `page` on, which is one of them.
  constexpr PageRange from(uint64_t page) const { return {page, end() - page}; }
  friend constexpr bool operator==(PageRange, PageRange) = default;
};

/// For people: "512 B", "1.5 MiB".
std::string format_size(uint64_t bytes);

}  // namespace memx
