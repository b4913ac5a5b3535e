// The block in which a process publishes its figures: a Header, the Totals, and the Areas.
#pragma once

#include "core/sys/shared_block.h"
#include "core/watch/figures.h"

namespace memx::watch {

inline constexpr char kBlockName[] = "memx-watch";
inline constexpr std::array<char, 8> kMagic = {'m', 'e', 'm', 'x', '-', 't', 'o', 'p'};

/// In the machine's byte order. `magic` and `version` keep their places in every version.
struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  /// Of all that follows the header.
  uint32_t size;
  /// Odd while the block is being written; 0 before the first time.
  uint64_t sequence;
  /// Of those `size` bytes, seeded with `sequence`.
  uint64_t checksum;
};

inline constexpr uint32_t kVersion = 3;
// Any change to these layouts needs a new version.
static_assert(sizeof(Header) == 32 && sizeof(Totals) == 3448 && sizeof(Area) == 904);

inline constexpr size_t kBlockSize = sizeof(Header) + sizeof(Totals) + kMostAreas * sizeof(Area);

/// Replaces what `block`, of kBlockSize bytes, shows. Never waits. One writer at a time.
void write_block(MutableBytes block, const Figures& figures);

/// Takes no lock and changes nothing. The numbers are whatever the writer chose, but counts are in
/// range. ENODATA before the first write, EAGAIN if torn on every try, EPROTO for another version,
/// and EIO for damage.
Result<Figures> read_block(const sys::File& file);

}  // namespace memx::watch
