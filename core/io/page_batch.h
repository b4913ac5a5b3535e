// From places on disk to checked, encoded pages, with few and large reads.
#pragma once

#include <optional>
#include <vector>

#include "core/codec/codec.h"
#include "core/io/io_engine.h"

namespace memx {

/// Stored bytes of one page. An encoded page is one piece. A page that is gathered from a plain
/// file has a raw piece for each tensor in it, and zeros between them.
struct Piece {
  uint64_t page = 0;
  const sys::File* file = nullptr;
  uint64_t offset = 0;
  uint32_t size = 0;
  /// Where a raw piece starts in its page.
  uint32_t at = 0;
  Codec codec = Codec::kRaw;
  /// page_checksum() of the stored bytes. Plain files have none.
  std::optional<uint64_t> checksum;
};

/// A plan for reading some pages into one buffer. Only read_now() makes system calls. Const calls
/// are thread-safe.
class PageBatch {
 public:
  PageBatch() = default;
  /// `pieces` are sorted by page. They may lie anywhere in their files, and may repeat.
  explicit PageBatch(std::vector<Piece> pieces);

  /// A multiple of kDiskBlock: at most the pieces' sizes plus two blocks for each piece.
  size_t buffer_size() const { return buffer_size_; }

  /// The aligned reads that fill `buffer`, neighbours merged. Small gaps are read across as far as
  /// the bound on buffer_size() allows.
  std::vector<Transfer> reads(MutableBytes buffer) const;
  /// Performs them on the calling thread, and returns their number.
  Result<size_t> read_now(MutableBytes buffer) const;

  /// The page from the filled buffer; EIO, naming file and page, if its checksum is wrong. A page
  /// with no piece is a zero page. One that has to be gathered is put together in `scratch`.
  Result<EncodedPage> page(uint64_t page, Bytes buffer, PageOut scratch) const;

 private:
  /// The bytes [start, end) of a file. `start` is aligned; `end` is where the last piece ends.
  struct Extent {
    const sys::File* file;
    uint64_t start;
    uint64_t end;
  };

  void plan_reads();

  std::vector<Piece> pieces_;
  /// Where each piece lies in the buffer.
  std::vector<size_t> positions_;
  /// Back to back in the buffer, each rounded up to a block.
  std::vector<Extent> extents_;
  size_t buffer_size_ = 0;
};

}  // namespace memx
