// What a multiply is asked for. docs/multiply.md defines its arithmetic.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace memx::multiply {

/// The bits of a BF16 value.
using Bf16 = uint16_t;

/// The order in which a row's products are added. memx.h has these numbers.
enum class Order : uint8_t {
  /// 64 running sums, which are folded by halves.
  kLanes = 0,
  /// 16 running sums, each of which takes two neighbouring products at a time.
  kPairs = 1,
  /// One running sum, which starts afresh every 512 or 1024 products.
  kChain = 2,
};
inline constexpr size_t kOrderCount = 3;

/// out[v * out_stride + r] = (row r of the matrix) . (vector v) + bias[r]
struct Product {
  size_t rows = 0;
  size_t columns = 0;
  /// Back to back, each of `columns` values.
  const Bf16* vectors = nullptr;
  size_t vector_count = 1;
  /// Null for none.
  const Bf16* bias = nullptr;
  Bf16* out = nullptr;
  size_t out_stride = 0;
  Order order = Order::kLanes;

  size_t row_size() const { return columns * sizeof(Bf16); }
  const Bf16* vector(size_t index) const { return vectors + index * columns; }

  /// The same for a matrix that is only these rows.
  Product part(size_t first_row, size_t row_count) const {
    Product result = *this;
    result.rows = row_count;
    result.out += first_row;
    if (bias != nullptr) result.bias += first_row;
    return result;
  }
};

inline float widen(Bf16 value) { return std::bit_cast<float>(uint32_t{value} << 16); }

}  // namespace memx::multiply
