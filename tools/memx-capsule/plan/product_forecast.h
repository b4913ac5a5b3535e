// The same as forecast.h, for a model whose matrices are multiplied by memx.
#pragma once

#include "tools/memx-capsule/plan/forecast.h"

namespace memx::tool {

/// The size of the model's BF16 matrices, if those are most of it; otherwise 0.
uint64_t multipliable_bytes(const Image& model);

/// For one thread that multiplies `size` bytes of matrices, stored as `pages` are, by one vector.
/// Runs the pager for a second or two on a scale model, within `spare_memory` and the budget of
/// `settings`, which must have one.
Result<Forecast> forecast_products(const Image& pages, uint64_t size, Settings settings,
                                   uint64_t spare_memory, const Progress& progress);

}  // namespace memx::tool
