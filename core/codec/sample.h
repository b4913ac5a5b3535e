// Cheap looks at a page. They decide what is worth trying, so a wrong answer costs only ratio.
#pragma once

#include "core/codec/kernels.h"

namespace memx::codecs {

/// The symbols for two tiers: the commonest values of the bits in `field`. `values` is not empty.
std::array<Symbols, 2> commonest_values(const Kernels& kernels, Octets values, uint8_t field);

/// Whether some bytes are so much commoner than others that an entropy coder would gain.
bool looks_skewed(Octets values);

/// Whether a third of the bytes or more are zero.
bool looks_pruned(const Kernels& kernels, Octets values);

/// Whether runs of bytes come back, so that a match finder would gain.
bool looks_repetitive(const Kernels& kernels, Octets values);

/// Whether most 16-bit values are within `step` of the one before, or their low bytes rise evenly.
bool looks_smooth(Octets values, int step);

}  // namespace memx::codecs
