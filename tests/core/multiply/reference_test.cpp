// The rules of docs/multiply.md, one by one, in every kernel set.
#include <gtest/gtest.h>

#include <map>

#include "core/multiply/multiplier.h"

namespace memx::test {
namespace {

using multiply::Bf16;
using multiply::Order;
using Values = std::map<size_t, Bf16>;

constexpr Bf16 kOne = 0x3F80;
constexpr Bf16 kHuge = 0x5F80;
constexpr Bf16 kMinus = 0x8000;
constexpr Bf16 kInfinity = 0x7F80;
constexpr Bf16 kNan = 0x7FC0;
constexpr Bf16 kLeastNormal = 0x0080;
constexpr std::array kOrders{Order::kLanes, Order::kPairs, Order::kChain};

/// One row, which is zeros but for `weights`, times a vector that is `value` throughout.
Bf16 result_of(Order order, size_t columns, const Values& weights, Bf16 value = kOne,
               Bf16 bias = 0) {
  std::vector<Bf16> row(columns);
  for (const auto& [column, weight] : weights) row.at(column) = weight;
  const std::vector<Bf16> vector(columns, value);
  std::vector<Bf16> results;
  for (const multiply::Kernels* kernels : multiply::supported_kernels()) {
    multiply_plain(row.data(),
                   {1, columns, vector.data(), 1, &bias, &results.emplace_back(), 1, order},
                   *kernels);
    EXPECT_EQ(results.back(), results.front()) << kernels->name;
  }
  return results.front();
}

/// Whether the products of columns `a` and `b` meet before that of `c` joins either.
bool meet_first(Order order, size_t columns, size_t a, size_t b, size_t c) {
  return result_of(order, columns, {{a, kHuge}, {b, kMinus | kHuge}, {c, kOne}}) == kOne;
}

TEST(Order, LanesAreFoldedByHalvesAndTheRestComesAfter) {
  const auto first = [](size_t a, size_t b, size_t c) {
    return meet_first(Order::kLanes, 192 + 35, a, b, c);
  };
  EXPECT_TRUE(first(5, 69, 133));
  EXPECT_FALSE(first(5, 133, 69));
  for (size_t half = 64; half > 1; half /= 2) {
    EXPECT_TRUE(first(0, half, half / 2)) << half;
    EXPECT_FALSE(first(0, half / 2, half)) << half;
  }
  EXPECT_TRUE(first(192, 216, 196));
  EXPECT_TRUE(first(192, 223, 0));
  EXPECT_TRUE(first(0, 192, 224));
  EXPECT_FALSE(first(225, 226, 224));
}

TEST(Order, PairsTakeTheSecondProductFirst) {
  const auto first = [](size_t a, size_t b, size_t c) {
    return meet_first(Order::kPairs, 67, a, b, c);
  };
  EXPECT_TRUE(first(0, 33, 32));
  EXPECT_FALSE(first(0, 32, 33));
  EXPECT_TRUE(first(2, 66, 18));
  EXPECT_TRUE(first(0, 16, 8));
  EXPECT_TRUE(first(0, 8, 2));
  EXPECT_TRUE(first(0, 2, 4));
  EXPECT_FALSE(first(0, 4, 2));
}

TEST(Order, TheChainStartsAfreshByTheLengthOfTheRow) {
  EXPECT_TRUE(meet_first(Order::kChain, 64, 0, 3, 2));
  EXPECT_FALSE(meet_first(Order::kChain, 64, 0, 2, 3));
  EXPECT_TRUE(meet_first(Order::kChain, 1024, 512, 1023, 0));
  EXPECT_FALSE(meet_first(Order::kChain, 1025, 512, 1023, 0));
  EXPECT_TRUE(meet_first(Order::kChain, 3000, 1024, 2047, 0));
  EXPECT_TRUE(meet_first(Order::kChain, 3000, 0, 1024, 2048));
}

TEST(Result, HasTheBiasAddedLastAndIsRoundedOnceToEven) {
  constexpr Bf16 kHalfStep = 0x3B80;
  for (const Order order : kOrders) {
    EXPECT_EQ(result_of(order, 64, {{0, kHuge}, {63, kMinus | kHuge}}, kOne, kOne), kOne);
    EXPECT_EQ(result_of(order, 64, {{0, kOne}, {9, kHalfStep}}), kOne);
    EXPECT_EQ(result_of(order, 64, {{0, kOne + 1}, {9, kHalfStep}}), kOne + 2);
    EXPECT_EQ(result_of(order, 64, {{0, kOne}, {9, kHalfStep}}, kOne, kHalfStep), kOne + 1);
    EXPECT_EQ(result_of(order, 0, {}, kOne, kHuge), kHuge);
  }
}

TEST(Result, HasInfinitiesAndOneNan) {
  for (const Order order : kOrders) {
    EXPECT_EQ(result_of(order, 65, {{64, kMinus | kInfinity}}), kMinus | kInfinity);
    EXPECT_EQ(result_of(order, 65, {{3, kHuge}}, kHuge), kInfinity);
    EXPECT_EQ(result_of(order, 65, {{3, kInfinity}, {4, kMinus | kInfinity}}), kNan);
    EXPECT_EQ(result_of(order, 65, {{3, kInfinity}}, 0), kNan);
    EXPECT_EQ(result_of(order, 65, {{3, 0xFF81}}), kNan);
  }
}

TEST(Result, KeepsTheSignOfASumThatIsTooSmall) {
  const auto of_tiny_terms = [](Order order, size_t columns) {
    Values weights;
    for (size_t column = 0; column < columns; ++column) weights[column] = kMinus | kLeastNormal;
    return result_of(order, columns, weights, kLeastNormal, kMinus);
  };
  EXPECT_EQ(of_tiny_terms(Order::kLanes, 64), 0);
  EXPECT_EQ(of_tiny_terms(Order::kLanes, 80), kMinus);
  EXPECT_EQ(of_tiny_terms(Order::kLanes, 65), 0);
  EXPECT_EQ(of_tiny_terms(Order::kPairs, 96), kMinus);
  EXPECT_EQ(of_tiny_terms(Order::kPairs, 94), 0);
  EXPECT_EQ(of_tiny_terms(Order::kChain, 601), kMinus);
}

TEST(Result, HasDenormalsOnlyInLanes) {
  constexpr Bf16 kHalf = 0x3F00;
  for (const Order order : kOrders) {
    const bool kept = order == Order::kLanes;
    EXPECT_EQ(result_of(order, 64, {{1, 0x0040}}, 0x4000), kept ? kLeastNormal : 0);
    EXPECT_EQ(result_of(order, 64, {{0, kLeastNormal}, {1, kLeastNormal}}, kHalf),
              kept ? kLeastNormal : 0);
    EXPECT_EQ(result_of(order, 64, {}, kOne, 0x0001), kept ? 0x0001 : 0);
  }
}

}  // namespace
}  // namespace memx::test
