// The kernels for AVX-512 with VDPBF16PS, which adds two products to each of 16 sums.
#define MEMX_KERNEL [[gnu::target("avx512f,avx512bw,avx512vbmi,avx512bf16")]]

#include "core/multiply/avx512_blocks.h"
#include "core/multiply/row_loops.h"

namespace memx::multiply {
namespace {

constexpr size_t kLanes = sizeof(Floats) / sizeof(float);

MEMX_INLINE_KERNEL Floats add_pairs(Floats sums, Words weights, Words values) {
  return _mm512_dpbf16_ps(sums, __m512bh(weights), __m512bh(values));
}

/// Fewer values than a block has, and then zeros.
MEMX_INLINE_KERNEL Block load_part(const Bf16* from, size_t count) {
  const uint64_t wanted = (uint64_t{1} << count) - 1;
  const Bf16* back = from + std::min(count, kBlock / 2);
  return {Words(_mm512_maskz_loadu_epi16(static_cast<uint32_t>(wanted), from)),
          Words(_mm512_maskz_loadu_epi16(static_cast<uint32_t>(wanted >> 32), back))};
}

/// Order::kPairs.
class PairSums {
 public:
  using Value = Bf16;
  /// A row has one register of sums, and each addition waits for the one before.
  static constexpr size_t kRowsAtOnce = 2;

  static const Bf16* prepare(const Bf16* vector, size_t, Workspace&) { return vector; }

  MEMX_INLINE_KERNEL void add(const Block& weights, const Bf16* values) {
    const Block block = load_block(reinterpret_cast<const uint8_t*>(values));
    sums_ = add_pairs(add_pairs(sums_, weights[0], block[0]), weights[1], block[1]);
  }

  MEMX_INLINE_KERNEL float total() const {
    const __m128 four = fold_to_four(sums_);
    const __m128 two = four + _mm_movehdup_ps(four);
    return two[0] + two[2];
  }

  MEMX_INLINE_KERNEL float total_with(const Bf16* weights, const Bf16* values, size_t count) {
    const Block left = load_part(weights, count);
    const Block right = load_part(values, count);
    sums_ = add_pairs(sums_, left[0], right[0]);
    if (count > kBlock / 2) sums_ = add_pairs(sums_, left[1], right[1]);
    return total();
  }

 private:
  Floats sums_;
};

/// Order::kChain. A row has only one sum, so a register's lanes must be different rows. A band is
/// therefore turned on its side once, into a panel, and all vectors then pass over that.
class ChainLoops {
 public:
  template <class Cursor>
  MEMX_KERNEL static void run(typename Cursor::Rows rows, const Product& product,
                              Workspace& workspace) {
    auto* panel = workspace.buffer.reserve<Slice>(round_up(product.columns, kBlock) / 2);
    for (size_t band = 0; band < product.rows; band += kBandRows) {
      for (size_t half = 0; half < kHalves; ++half) {
        fill_half<Cursor>(rows, band + half * kLanes, product, half, panel);
      }
      const Product part = product.part(band, std::min(kBandRows, product.rows - band));
      multiply_from<kMostVectors>(0, panel, part);
    }
  }

 private:
  static constexpr size_t kHalves = kBandRows / kLanes;
  static constexpr size_t kMostVectors = 8;

  /// One pair of columns, of all rows of the band.
  using Slice = std::array<Words, kHalves>;
  using Square = std::array<Words, kLanes>;

  MEMX_INLINE_KERNEL static void store_turned(Square square, size_t half, Slice* to) {
    constexpr Words kFront = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    // Each round of interleaving moves one bit from the register's number to the lane's.
#pragma GCC unroll 4
    for (size_t moved = 1; moved < kLanes; moved *= 2) {
      const Square from = square;
#pragma GCC unroll 16
      for (size_t i = 0; i < kLanes; ++i) {
        const Words sources = i % 2 == 0 ? kFront : kFront + 8;
        square[i] = Words(_mm512_permutex2var_epi32(__m512i(from[i / 2]), __m512i(sources),
                                                    __m512i(from[i / 2 + kLanes / 2])));
      }
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes; ++i) to[i][half] = square[i];
  }

  /// If fewer rows are left, the last one is repeated.
  template <class Cursor>
  MEMX_KERNEL static void fill_half(typename Cursor::Rows rows, size_t first_row,
                                    const Product& product, size_t half, Slice* panel) {
    typename Cursor::Prefetcher ahead(rows, (first_row + kBandRows) * product.columns / kBlock);
    Cursor cursors[kLanes];
    for (size_t i = 0; i < kLanes; ++i) {
      cursors[i].seek(rows, std::min(first_row + i, product.rows - 1), product.columns);
    }
    for (size_t column = 0; column < product.columns; column += kBlock) {
      Square front;
      Square back;
      for (size_t i = 0; i < kLanes; ++i) {
        ahead.template advance<1>();
        const Block block = next_block(cursors[i], product.columns - column);
        front[i] = block[0];
        back[i] = block[1];
      }
      store_turned(front, half, panel + column / 2);
      store_turned(back, half, panel + column / 2 + kLanes);
    }
  }

  template <class Cursor>
  MEMX_INLINE_KERNEL static Block next_block(Cursor& cursor, size_t columns_left) {
    if constexpr (kMayEndInBlock<Cursor>) {
      if (columns_left < kBlock) return load_part(cursor.rest(), columns_left);
    }
    return cursor.next();
  }

  /// Takes kVectors at a time, and what is left all at once.
  template <size_t kVectors>
  MEMX_KERNEL static void multiply_from(size_t first, const Slice* panel, const Product& band) {
    for (; band.vector_count - first >= kVectors; first += kVectors) {
      multiply_tile<kVectors>(first, panel, band);
    }
    if constexpr (kVectors > 1) multiply_from<kVectors - 1>(first, panel, band);
  }

  /// `kValues` is 1 for the last column of an odd number.
  template <size_t kValues, size_t kVectors>
  MEMX_INLINE_KERNEL static void add_slice(Floats (&sums)[kVectors][kHalves], const Slice& slice,
                                           const Bf16* values, size_t columns) {
#pragma GCC unroll 8
    for (size_t vector = 0; vector < kVectors; ++vector) {
      uint32_t pair = 0;
      std::memcpy(&pair, values + vector * columns, kValues * sizeof(Bf16));
#pragma GCC unroll 2
      for (size_t half = 0; half < kHalves; ++half) {
        sums[vector][half] = add_pairs(sums[vector][half], slice[half], Words{} + pair);
      }
    }
  }

  template <size_t kVectors>
  MEMX_KERNEL static void multiply_tile(size_t first, const Slice* panel, const Product& band) {
    const size_t columns = band.columns;
    const Bf16* values = band.vector(first);
    Floats totals[kVectors][kHalves] = {};
    for (size_t column = 0; column < columns;) {
      const bool is_first = column == 0;
      const size_t end = std::min(column + chain_length(columns), columns);
      Floats sums[kVectors][kHalves] = {};
      for (; column + 1 < end; column += 2) {
        add_slice<2>(sums, panel[column / 2], values + column, columns);
      }
      if (column < end) add_slice<1>(sums, panel[column / 2], values + column, columns);
      column = end;
#pragma GCC unroll 16
      for (size_t i = 0; i < kVectors * kHalves; ++i) {
        const Floats sum = sums[i / kHalves][i % kHalves];
        Floats& total = totals[i / kHalves][i % kHalves];
        total = is_first ? sum : total + sum;
      }
    }
    for (size_t vector = 0; vector < kVectors; ++vector) {
      write_results(band, first + vector, 0,
                    {reinterpret_cast<const float*>(totals[vector]), band.rows});
    }
  }
};

}  // namespace

constinit const Kernels kAvx512Bf16Kernels{
    "avx512-bf16", {kLanesKernel, kKernelOf<RowLoops<PairSums>>, kKernelOf<ChainLoops>}};

}  // namespace memx::multiply
