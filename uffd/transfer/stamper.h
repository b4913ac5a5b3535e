#pragma once

#include "core/checksum.h"

namespace memx {

/// Makes the checksums by which a resident page is known to be unchanged. A plain value.
class Stamper {
 public:
  /// With a random seed, so that no data is bound to fool it.
  static Stamper random();

  uint64_t stamp(Bytes page) const { return checksum(page, seed_); }

 private:
  explicit Stamper(uint64_t seed) : seed_(seed) {}
  uint64_t seed_;
};

}  // namespace memx
