// Where tensors go in their VBAR. Makes no system calls.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace memx::gpu {

/// The tensors' numbers, from the lowest address to the highest.
///
/// A VBAR keeps its lowest addresses. In the order of use, a pass would first compute with the bus
/// idle and then wait for the bus. So neighbours are gathered into strips of at least
/// `strip_bytes`, and the strips are ordered so that any number of the first ones are spread evenly
/// over the pass.
std::vector<size_t> spread_order(std::span<const uint64_t> sizes, uint64_t strip_bytes);

}  // namespace memx::gpu
