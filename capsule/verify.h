#pragma once

#include "capsule/capsule.h"

namespace memx {

/// Checks all that opening did not: the index, every page's checksum and encoding, and that no byte
/// of the file is outside a checksum. EIO or EINVAL at the first fault.
Status verify_capsule(const Capsule& capsule);

}  // namespace memx
