// Asking for a matrix's bytes before a kernel reads them. Kernels read several rows side by side,
// and memory is faster when it is asked for one address after the other.
#pragma once

#include <algorithm>

#include "core/multiply/kernels.h"

namespace memx::multiply {

/// How many blocks to be ahead of the first of the rows that are read side by side.
constexpr size_t prefetch_distance(size_t columns, size_t rows_at_once) {
  constexpr size_t kLead = 64;
  return (rows_at_once - 1) * columns / kBlock + kLead;
}

/// The address is a number, since it may be beyond the matrix.
template <size_t kSize>
[[gnu::always_inline]] inline void prefetch(uintptr_t address) {
#pragma GCC unroll 8
  for (size_t at = 0; at < kSize; at += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(address + at));
  }
}

class PlainPrefetcher {
 public:
  PlainPrefetcher(const Bf16* rows, size_t first_block)
      : at_(reinterpret_cast<uintptr_t>(rows) + first_block * kPlainBlockSize) {}

  template <size_t kBlocks>
  [[gnu::always_inline]] void advance() {
    prefetch<kBlocks * kPlainBlockSize>(at_);
    at_ += kBlocks * kPlainBlockSize;
  }

 private:
  uintptr_t at_;
};

/// After the last page it guesses that more lie right behind that.
class PackedPrefetcher {
 public:
  PackedPrefetcher(PackedRows rows, size_t first_block) : last_(&rows.pages.back()) {
    const size_t block = rows.first_block + first_block;
    const size_t page = std::min(block / kBlocksPerPage, rows.pages.size() - 1);
    open(&rows.pages[page], (block - page * kBlocksPerPage) * codecs::kPackedBlockSize);
  }

  template <size_t kBlocks>
  [[gnu::always_inline]] void advance() {
    prefetch<kBlocks * codecs::kPackedBlockSize>(at_);
    at_ += kBlocks * codecs::kPackedBlockSize;
    if (__builtin_expect(at_ >= end_, 0)) open(page_ + 1, 0);
  }

 private:
  [[gnu::always_inline]] void open(const codecs::PackedPage* page, size_t offset) {
    const auto start = reinterpret_cast<uintptr_t>(page->blocks);
    page_ = page;
    at_ = start + offset;
    end_ = page == last_ ? UINTPTR_MAX : start + kBlocksPerPage * codecs::kPackedBlockSize;
  }

  const codecs::PackedPage* last_;
  const codecs::PackedPage* page_;
  uintptr_t at_;
  uintptr_t end_;
};

}  // namespace memx::multiply
