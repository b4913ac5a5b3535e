// The list of non-zero bytes: pairs of (zeros skipped, byte).
#pragma once

#include "core/codec/octets.h"

namespace memx::codecs {

/// Returns the size written, or kNoFit.
size_t sparse_encode(Octets plain, MutableOctets out);

/// Writes all of `out` and returns its size, or kNoFit if the input is not valid.
size_t sparse_decode(Octets encoded, MutableOctets out);

}  // namespace memx::codecs
