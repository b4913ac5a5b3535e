// A reader as fast as memory, so that a pass measures the memory and not the loop.
#pragma once

#include "core/units.h"

namespace memx::bench {

/// Loads every byte, at any alignment. Returns the sum of the 64-bit words, the last one padded
/// with zeros, so the sums of pieces cut at multiples of 8 bytes add up to that of the whole.
uint64_t read_every_byte(Bytes bytes);

}  // namespace memx::bench
