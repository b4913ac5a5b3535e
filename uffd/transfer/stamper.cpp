#include "uffd/transfer/stamper.h"

#include <unistd.h>

namespace memx {

Stamper Stamper::random() {
  // Not std::random_device, which would tie the wheel to glibc 2.36. Any seed finds a change; a
  // random one also finds a change that was made to keep the checksum.
  uint64_t seed = 0;
  (void)!::getentropy(&seed, sizeof seed);
  return Stamper(seed);
}

}  // namespace memx
