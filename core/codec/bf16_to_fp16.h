#pragma once

#include "core/units.h"

namespace memx {

/// Converts little-endian values, rounding to nearest with ties to even whatever the thread's
/// rounding and flush modes. Overflow gives infinity; a NaN stays one, quiet, with its payload.
/// The spans have the same even size and any alignment, and are the same or do not overlap.
void bf16_to_fp16(Bytes in, MutableBytes out);

}  // namespace memx
