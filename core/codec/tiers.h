// Tiers of 2-bit codes: three symbols each, and an escape to the next tier.
#pragma once

#include "core/codec/kernels.h"

namespace memx::codecs {

inline constexpr size_t kMaxTiers = 8;
/// A tier's three symbols and its 16-bit number of escapes.
inline constexpr size_t kTierEntrySize = 5;

/// One per thread.
class TierEncoder {
 public:
  explicit TierEncoder(const Kernels& kernels) : kernels_(kernels) {}

  /// Codes the bits in `field` of each value, adding tiers while they pay. Returns the size that
  /// write() will have, or kNoFit if not even one tier pays. The memory at `upcoming` is
  /// prefetched meanwhile.
  size_t prepare(Octets padded_values, uint8_t field, uintptr_t upcoming);
  /// Returns the end of what it wrote.
  uint8_t* write(uint8_t* out) const;

 private:
  const Kernels& kernels_;
  size_t tiers_ = 0;
  size_t codes_size_ = 0;
  Octets leftovers_;
  std::array<uint8_t, kMaxTiers * kTierEntrySize> entries_{};
  /// Tiers that pay are smaller than the values they remove, so the one on trial fits too.
  Scratch codes_;
  std::array<Scratch, 2> escapes_;
};

inline constexpr size_t kNoTiersSize = 2;

/// Writes what stands in for tiers when all values are the same. Returns its end.
uint8_t* write_no_tiers(uint8_t value, uint8_t* out);

/// Reads `count` values; false if the input is not valid. `padded_values` and `padded_spare` have
/// room for `count` values each.
[[nodiscard]] bool decode_tiers(const Kernels& kernels, Cursor& input, size_t count,
                                uint8_t* padded_values, uint8_t* padded_spare);

}  // namespace memx::codecs
