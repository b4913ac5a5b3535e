// Packs encoded pages in the form that the decode kernel reads.
#pragma once

#include "core/codec/codec.h"
#include "gpu/decode/job.h"

namespace memx::gpu::decode {

bool kernel_decodes(Codec codec);

/// The most that a batch of `pages` pages takes.
constexpr size_t batch_bound(size_t pages) {
  return round_up(pages * sizeof(PageEntry), kAlignment) + pages * kPageSize;
}

/// Not thread-safe.
class BatchWriter {
 public:
  /// `room` has batch_bound(pages) bytes.
  BatchWriter(MutableBytes room, size_t pages);

  /// Adds the next page, of at most kPageSize bytes.
  void add(EncodedPage page);
  /// The batch, once it has all its pages.
  Bytes batch() const;
  /// The pages' plain bytes, if all are raw and only the last is short: those need no kernel.
  std::optional<Bytes> plain() const;

 private:
  MutableBytes room_;
  size_t pages_;
  size_t table_size_;
  size_t added_ = 0;
  size_t size_;
  bool plain_ = true;
  size_t plain_size_ = 0;
};

}  // namespace memx::gpu::decode
