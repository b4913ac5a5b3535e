#include "core/checksum.h"

#include "core/xxh3/widths.h"

namespace memx {

uint64_t checksum(Bytes data, uint64_t seed) {
  // Asked each time: the guard of a static could be held by another thread during a fork.
  return xxh3::supported_widths().back()(data.data(), data.size(), seed);
}

}  // namespace memx
