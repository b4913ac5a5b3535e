// The loops of the orders whose running sums lie along a row. Beside what cursors.h needs, the
// instruction set's file has defined:
//
//   Words, Floats     a register as pairs of BF16 values, and as floats; a Block is an array of
//   Words multiply_add      fused fold              adds by halves the sums of a block's even
//   values, or those of its odd ones kLaneRows         how many rows' sums fit in the registers
#pragma once

#include "core/multiply/cursors.h"
#include "core/multiply/reference.h"
#include "core/multiply/results.h"

namespace memx::multiply {
namespace {

/// `Sums` has the running sums of one row, in one order.
template <class Sums>
struct RowLoops {
  static constexpr size_t kRows = Sums::kRowsAtOnce;
  static_assert(kBandRows % kRows == 0);

  /// Writes kRows sums. If fewer rows are left, the last one is repeated.
  template <class Cursor>
  MEMX_INLINE_KERNEL static void sum_rows(typename Cursor::Rows rows, size_t first_row,
                                          const Product& product, const Bf16* vector,
                                          const typename Sums::Value* values,
                                          typename Cursor::Prefetcher& ahead, float* out) {
    const size_t whole = round_down(product.columns, kBlock);
    Cursor cursors[kRows];
    Sums sums[kRows] = {};
#pragma GCC unroll 4
    for (size_t i = 0; i < kRows; ++i) {
      cursors[i].seek(rows, std::min(first_row + i, product.rows - 1), product.columns);
    }
    for (size_t column = 0; column < whole; column += kBlock) {
      ahead.template advance<kRows>();
#pragma GCC unroll 4
      for (size_t i = 0; i < kRows; ++i) sums[i].add(cursors[i].next(), values + column);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kRows; ++i) {
      if constexpr (kMayEndInBlock<Cursor>) {
        if (whole < product.columns) {
          out[i] = sums[i].total_with(cursors[i].rest(), vector + whole, product.columns - whole);
          continue;
        }
      }
      out[i] = sums[i].total();
    }
  }

  /// A band stays in the cache while each vector passes over it.
  template <class Cursor>
  MEMX_KERNEL static void run(typename Cursor::Rows rows, const Product& product,
                              Workspace& workspace) {
    const size_t distance = prefetch_distance(product.columns, kRows);
    for (size_t band = 0; band < product.rows; band += kBandRows) {
      const size_t count = std::min(kBandRows, product.rows - band);
      for (size_t index = 0; index < product.vector_count; ++index) {
        const Bf16* vector = product.vector(index);
        const auto* values = Sums::prepare(vector, product.columns, workspace);
        typename Cursor::Prefetcher ahead(rows, band * product.columns / kBlock + distance);
        std::array<float, kBandRows> sums;
        for (size_t row = 0; row < count; row += kRows) {
          sum_rows<Cursor>(rows, band + row, product, vector, values, ahead, &sums[row]);
        }
        write_results(product, index, band, std::span(sums).first(count));
      }
    }
  }
};

/// Order::kLanes. A value's place in a Block is the same in every block, so it is that of its sum.
class LaneSums {
 public:
  using Value = float;
  static constexpr size_t kRowsAtOnce = kLaneRows;

  /// The vector's whole blocks as floats, in the places that add() takes them from.
  MEMX_KERNEL static const float* prepare(const Bf16* vector, size_t columns,
                                          Workspace& workspace) {
    float* values = workspace.buffer.reserve<float>(columns);
    if (std::exchange(workspace.widened, vector) == vector) return values;
    for (size_t column = 0; column + kBlock <= columns; column += kBlock) {
      const Block block = load_block(reinterpret_cast<const uint8_t*>(vector + column));
      auto* to = reinterpret_cast<Floats*>(values + column);
      for (size_t i = 0; i < kRegisters; ++i) {
        to[2 * i] = even_of(block[i]);
        to[2 * i + 1] = odd_of(block[i]);
      }
    }
    return values;
  }

  MEMX_INLINE_KERNEL void add(const Block& weights, const float* values) {
    const auto* from = reinterpret_cast<const Floats*>(values);
#pragma GCC unroll 8
    for (size_t i = 0; i < kRegisters; ++i) {
      even_[i] = multiply_add(even_of(weights[i]), from[2 * i], even_[i]);
      odd_[i] = multiply_add(odd_of(weights[i]), from[2 * i + 1], odd_[i]);
    }
  }

  /// With no last columns their sum is 0, which still changes a total of -0.
  MEMX_INLINE_KERNEL float total() const { return folded() + 0.0F; }

  MEMX_INLINE_KERNEL float total_with(const Bf16* weights, const Bf16* values, size_t count) const {
    return add_last_columns(folded(), weights, values, count);
  }

 private:
  static constexpr size_t kRegisters = std::tuple_size_v<Block>;

  MEMX_INLINE_KERNEL float folded() const { return fold(even_) + fold(odd_); }
  MEMX_INLINE_KERNEL static Floats even_of(Words pairs) { return Floats(pairs << 16); }
  MEMX_INLINE_KERNEL static Floats odd_of(Words pairs) { return Floats(pairs & 0xFFFF0000); }

  std::array<Floats, kRegisters> even_;
  std::array<Floats, kRegisters> odd_;
};

constexpr Kernel kLanesKernel = kKernelOf<RowLoops<LaneSums>>;

}  // namespace
}  // namespace memx::multiply
