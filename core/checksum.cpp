#include "core/checksum.h"

#include <xxhash.h>

// Renames the calls below to versions that pick their vector width at run time.
#if defined(MEMX_XXHASH_DISPATCH)
#include <xxh_x86dispatch.h>
#endif

namespace memx {

uint64_t checksum(Bytes data, uint64_t seed) {
  return seed == 0 ? XXH3_64bits(data.data(), data.size())
                   : XXH3_64bits_withSeed(data.data(), data.size(), seed);
}

}  // namespace memx
