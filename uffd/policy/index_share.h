#pragma once

#include <cstdint>

namespace memx {

/// The most that a model's index may take of the budget. An index is a thousandth of its model, so
/// all of it stays in memory for a model of up to 15 times the budget.
constexpr uint64_t index_share(uint64_t budget) { return budget / 64; }

}  // namespace memx
