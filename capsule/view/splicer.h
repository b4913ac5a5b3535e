// A capsule lays tensors out anew, so a page of the original file is made of parts of several
// stored pages.
#pragma once

#include <array>

#include "core/io/page_batch.h"

namespace memx {

/// Decodes stored pages, and keeps the latest: the next page of the file begins with its other
/// part. One per thread.
class Splicer {
 public:
  explicit Splicer(Decoder& decoder) : decoder_(decoder) {}

  /// The page that `piece` has, which one of `reads` has brought. Valid until the next call. EIO
  /// if it is damaged.
  Result<Bytes> decode(const Piece& piece, std::span<const Transfer> reads);

 private:
  Decoder& decoder_;
  /// What `page_` was decoded from.
  std::optional<Piece> latest_;
  alignas(64) std::array<std::byte, kPageSize> page_;
};

}  // namespace memx
