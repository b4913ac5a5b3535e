// The sums of a multiply in portable C++, one value at a time. Every kernel gives these bits.
#pragma once

#include "core/multiply/product.h"

namespace memx::multiply {

/// The sum of a row's products, before its bias.
float sum_of_products(Order order, const Bf16* row, const Bf16* vector, size_t columns);

/// For Order::kLanes: adds the products of the fewer than 64 columns that follow the whole blocks.
float add_last_columns(float sum, const Bf16* row, const Bf16* vector, size_t columns);

/// For Order::kChain: the number of products after which the running sum starts afresh.
constexpr size_t chain_length(size_t columns) { return columns > 1024 ? 1024 : 512; }

}  // namespace memx::multiply
