// Pages of a space, to be read in whatever form they have, without making them resident.
#pragma once

#include "uffd/transfer/deliveries.h"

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
    /// Read from the model's file or the spill file.
    kInBuffer,
    /// Zeros that are stored nowhere, as in a heap before the first write.
    kBlank,
  };

  /// In the space's numbers, as are the arguments below.
  PageRange pages() const { return {first_, entries_.size()}; }
  Form form(uint64_t page) const { return entry(page).form; }

  /// A resident page comes as Codec::kRaw. One in the buffer is checked on each call: EIO if it is
  /// damaged. `scratch` is written, and then shown, only for a page whose tensors lie apart in a
  /// plain file, or that comes from another process. Any other bytes are valid for as long as the
  /// lease.
  Result<EncodedPage> page(uint64_t page, PageOut scratch) const;

 private:
  friend class Lessor;

  struct Entry {
    Form form;
    /// Its position in `pooled_` or, for Form::kInBuffer, in `delivered_`.
    uint16_t position = 0;
  };
  /// The position of a page that is in `own_read_`.
  static constexpr uint16_t kOwnRead = UINT16_MAX;
  /// Gives a delivery that has arrived with that page of the frame, or null.
  using FindDelivery = std::function<Deliveries::Shared(const Frame&, size_t page)>;

  PageLease(const std::byte* space, uint64_t first) : space_(space), first_(first) {}

  const Entry& entry(uint64_t page) const {
    MEMX_CHECK(page - first_ < entries_.size());
    return entries_[page - first_];
  }
  /// How many pages lie in the first frame. Only those may be in its own read.
  size_t first_frame_count() const;
  PageMask pages_to_read() const;
  void shorten(size_t count);

  /// Returns the blobs of the stored pages. Without `find`, it reads for itself.
  std::vector<BlobId> list_pages(const Region& region, PageRange wanted, const FindDelivery& find)
      MEMX_LOCKED;
  /// For a page that is only in the file. False if the lease has to end before it.
  bool list_from_file(const Frame& frame, size_t page, const FindDelivery& find) MEMX_LOCKED;
  /// `pooled` has the first of those.
  void take_blobs(Pool::Lease pooled);

  const std::byte* space_;
  uint64_t first_;
  std::vector<Entry> entries_;
  Pool::Lease pooled_;
  std::vector<Deliveries::Shared> delivered_;
  std::unique_ptr<PageRead> own_read_;
};

}  // namespace memx
