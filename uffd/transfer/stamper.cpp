#include "uffd/transfer/stamper.h"

#include <random>

namespace memx {

Stamper Stamper::random() {
  std::random_device device;
  return Stamper(uint64_t{device()} << 32 | device());
}

}  // namespace memx
