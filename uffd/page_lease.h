// Pages of a space, to be read in whatever form they have, without making them resident.
#pragma once

#include "uffd/memory/read_buffers.h"
#include "uffd/transfer/page_sources.h"

namespace memx {

/// Shows every write that was made before it was taken. A page that was not resident then keeps
/// those bytes, whatever is written, evicted, compacted or spilled later. A resident page is shown
/// at its address, so it follows later writes, and a touch faults if it has been evicted since.
///
/// Holds no lock: any number of threads may use one, and may fault meanwhile. The memory that it
/// shows cannot be freed, so end it before taking the next. It must end before its space does.
class PageLease {
 public:
  enum class Form : uint8_t {
    kResident,
    kInPool,
    /// Read for this lease, from the model's file or the spill file.
    kInBuffer,
    /// Zeros that are stored nowhere, as in a heap before the first write.
    kBlank,
  };

  /// In the space's numbers, as are the arguments below.
  PageRange pages() const { return {first_, entries_.size()}; }
  Form form(uint64_t page) const { return entry(page).form; }

  /// A resident page comes as Codec::kRaw. One in the buffer is checked on each call: EIO if it is
  /// damaged. `scratch` is written, and then shown, only for a page whose tensors lie apart in a
  /// plain file. Any other bytes are valid for as long as the lease.
  Result<EncodedPage> page(uint64_t page, PageOut scratch) const;

 private:
  friend class Lessor;

  struct Entry {
    Form form;
    /// For Form::kInPool: its position in `pooled_`.
    uint16_t position = 0;
  };

  PageLease(const std::byte* space, uint64_t first) : space_(space), first_(first) {}

  const Entry& entry(uint64_t page) const {
    MEMX_CHECK(page - first_ < entries_.size());
    return entries_[page - first_];
  }
  /// How many pages lie in the first frame. Only those may be in the buffer.
  size_t first_frame_count() const;
  PageMask pages_to_read() const;
  void shorten(size_t count);

  /// Returns the blobs of the stored pages.
  std::vector<BlobId> list_pages(const Region& region, PageRange wanted) MEMX_LOCKED;
  /// `pooled` has the first of those.
  void take_blobs(Pool::Lease pooled);

  const std::byte* space_;
  uint64_t first_;
  std::vector<Entry> entries_;
  Pool::Lease pooled_;
  std::optional<PageSources> on_disk_;
  ReadBuffers::Buffer buffer_;
};

}  // namespace memx
