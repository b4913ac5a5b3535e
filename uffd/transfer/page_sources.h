// The stored bytes of some pages of a frame, wherever they are.
#pragma once

#include "capsule/image.h"
#include "uffd/memory/shared_model.h"
#include "uffd/memory/spill/spill.h"
#include "uffd/table/frame.h"

namespace memx {

/// Keeps the pages readable as they were at construction.
/// The frame's region must outlive it. Const calls are thread-safe.
class PageSources {
 public:
  PageSources(Pool& pool, const Frame& frame, PageMask pages) MEMX_LOCKED;

  /// Those of `pages` that have no blob, and that the model's file has.
  static PageMask only_in_file(const Frame& frame, PageMask pages) MEMX_LOCKED;

  /// Pages in the model's file or the spill file.
  PageMask on_disk() const { return on_disk_; }
  PageMask spilled() const { return spilled_; }
  /// The buffer that the reads take unless they are scattered.
  size_t usual_buffer_size() const;
  /// The buffer for what may not fit a slot, if spilled pages are scattered and hardly smaller.
  size_t spill_overflow_size() const;

  /// If another process has the pages that are only in the file, they need not be read.
  void look_in_commons();
  /// Asks for the part of the model's index that locate() needs.
  void fetch_index(IndexFetch& fetch) const;
  /// Asks for the part that a stream through these pages will need soon.
  void fetch_index_ahead(IndexFetch& fetch) const;
  /// Plans the reads: into `slot` for the first pages, as many as fit, and a buffer for the rest.
  Status locate(const Spill& spill, MutableBytes slot = {});
  bool reads_into_slot() const { return in_slot_.buffer_size() > 0; }
  size_t buffer_size() const { return in_buffer_.buffer_size(); }
  size_t read_size() const { return in_slot_.buffer_size() + buffer_size(); }
  std::vector<Transfer> reads(MutableBytes buffer) const;
  /// For after the reads, with the same buffer: EIO if they cannot be trusted.
  Status check_reads(MutableBytes buffer) const;

  /// A page, by its number in the frame. `buffer` is the one that reads() was given.
  Result<EncodedPage> page(size_t page, Bytes buffer, PageOut scratch) const;

 private:
  PageRange file_range(PageMask run) const;
  const Pool::Place& place(size_t page) const;

  const Image* image_;
  const SharedModel* shared_;
  uint64_t first_page_;
  PageMask leased_;
  PageMask spilled_;
  PageMask from_file_;
  PageMask on_disk_;
  /// Those that look_in_commons() has taken out of `from_file_`.
  PageMask from_commons_;
  SharedModel::Chunk chunk_;
  uint64_t first_in_chunk_ = 0;
  /// In page order.
  Pool::Lease lease_;
  MutableBytes slot_;
  PageBatch in_slot_;
  PageBatch in_buffer_;
  /// In the region.
  uint64_t first_in_buffer_ = 0;
  Image::Time located_at_;
};

}  // namespace memx
