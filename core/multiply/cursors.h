// Reading a row block by block into registers, from plain or packed pages. Each instruction set's
// file includes this after it has defined MEMX_KERNEL and these:
//
//   Block                 64 values, in whichever places suit the set
//   load_block(from)      from plain memory
//   Table, load_table     a page's table
//   HighBytes, look_up    those of a packed block, from its codes
//   patch                 replaces one of them
//   join                  makes the Block of them and the low bytes
#pragma once

#include <algorithm>
#include <utility>

#include "core/multiply/prefetchers.h"

// A cursor that is passed to a function which is not inlined would have to live in memory.
#define MEMX_INLINE_KERNEL MEMX_KERNEL [[gnu::always_inline]] inline

namespace memx::multiply {
namespace {

class PlainCursor {
 public:
  using Rows = const Bf16*;
  using Prefetcher = PlainPrefetcher;

  MEMX_INLINE_KERNEL void seek(Rows rows, size_t row, size_t columns) {
    at_ = reinterpret_cast<const uint8_t*>(rows + row * columns);
  }

  MEMX_INLINE_KERNEL Block next() {
    const Block block = load_block(at_);
    at_ += kPlainBlockSize;
    return block;
  }

  /// The columns that follow the whole blocks.
  const Bf16* rest() const { return reinterpret_cast<const Bf16*>(at_); }

 private:
  const uint8_t* at_;
};

class PackedCursor {
 public:
  using Rows = PackedRows;
  using Prefetcher = PackedPrefetcher;

  MEMX_INLINE_KERNEL void seek(Rows rows, size_t row, size_t columns) {
    const size_t block = rows.first_block + row * (columns / kBlock);
    open(&rows.pages[block / kBlocksPerPage], block % kBlocksPerPage);
  }

  MEMX_INLINE_KERNEL Block next() {
    HighBytes high;
    if (__builtin_expect(at_ != stop_, 1)) {
      high = look_up(at_, table_);
    } else {
      if (at_ == page_->blocks + kBlocksPerPage * kBlockSize) open(page_ + 1, 0);
      high = look_up(at_, table_);
      for (; stop_ == at_; aim_at(exception_ + codecs::kExceptionSize)) {
        patch(high, codecs::exception_position(exception_) % kBlock,
              codecs::exception_high_byte(exception_));
      }
    }
    const Block block = join(at_ + codecs::kPackedCodesSize, high);
    at_ += kBlockSize;
    return block;
  }

 private:
  static constexpr size_t kBlockSize = codecs::kPackedBlockSize;

  MEMX_INLINE_KERNEL void open(const codecs::PackedPage* page, size_t block) {
    page_ = page;
    at_ = page->blocks + block * kBlockSize;
    table_ = load_table(page->table);
    const uint8_t* exception = page->exceptions;
    while (codecs::exception_position(exception) < block * kBlock) {
      exception += codecs::kExceptionSize;
    }
    aim_at(exception);
  }

  MEMX_INLINE_KERNEL void aim_at(const uint8_t* exception) {
    exception_ = exception;
    stop_ = page_->blocks + codecs::exception_position(exception) / kBlock * kBlockSize;
  }

  Table table_;
  const uint8_t* at_;
  /// The block of `exception_`. After the last one that is the page's end, so one test finds both.
  const uint8_t* stop_;
  const uint8_t* exception_;
  const codecs::PackedPage* page_;
};

/// Only plain rows can end inside a block.
template <class Cursor>
constexpr bool kMayEndInBlock = std::is_same_v<Cursor, PlainCursor>;

/// The kernel whose loops are `Loops::run<Cursor>`.
template <class Loops>
constexpr Kernel kKernelOf{Loops::template run<PlainCursor>, Loops::template run<PackedCursor>};

}  // namespace
}  // namespace memx::multiply
