// The packed form of BF16: a 4-bit code for each high byte, and the low bytes as they are.
#pragma once

#include <optional>

#include "core/codec/kernels.h"

namespace memx::codecs {

/// Encodes up to a page, not empty, whose last block is completed with zeros. Returns the size
/// written, or kNoFit if too many values would be exceptions.
size_t packed_encode(const Kernels& kernels, Octets plain, Scratch& spare, Scratch& out);

/// Nothing if the input is not valid. Reads no block, so it costs little beside a use of the page.
std::optional<PackedPage> parse_packed(Octets encoded);

/// Returns the size written, at most a page, or kNoFit if the input is not valid.
size_t packed_decode(const Kernels& kernels, Octets encoded, uint8_t* out, bool streaming);

}  // namespace memx::codecs
