// Pages of a model's file that are read to be multiplied in their buffers.
#pragma once

#include <list>

#include "uffd/transfer/page_read.h"

namespace memx {

/// What the file has does not change, so a delivery needs no claim on its frame: it is good for
/// each of its pages for as long as that is only in the file.
class Deliveries {
 public:
  /// All buffers have one size, so that any can be used again for any.
  static constexpr size_t kBufferSize = kFrameSize + 2 * kDiskBlock;

  struct Delivery {
    Delivery(const Frame& its_frame, PageRead::Means means, PageSources sources)
        : frame(its_frame), read(means, std::move(sources), kBufferSize) {}
    PageMask pages() const { return read.sources().on_disk(); }

    const Frame& frame;
    PageRead read;
    bool arrived MEMX_GUARDED = false;
    /// Read in advance, and not yet used.
    bool ahead MEMX_GUARDED = false;
    /// The pages that no lease has shown yet.
    PageMask unseen MEMX_GUARDED = pages();
    /// For its user: when it was last foreseen or used.
    uint64_t wanted_at MEMX_GUARDED = 0;
  };
  using Shared = std::shared_ptr<Delivery>;

  Deliveries(PagerMutex& mutex, Pool& pool, PageRead::Means means)
      : mutex_(mutex), pool_(pool), means_(means) {}

  /// The pages are only in the file, and the caller has made room for a buffer.
  Shared start(Lock& lock, const Frame& frame, PageMask pages, Node node, bool ahead) MEMX_LOCKED;
  void wait(Lock& lock, const Delivery& delivery) MEMX_LOCKED {
    while (!delivery.arrived) lock.wait(awaiting_arrival_);
  }

  /// Oldest first.
  const std::list<Shared>& all() const MEMX_LOCKED { return all_; }
  bool any_under_way() const MEMX_LOCKED;
  /// Those that a lease shows, or that a thread waits for.
  size_t count_in_use() const MEMX_LOCKED;
  /// One that has the page, or null.
  Shared find(const Frame& frame, size_t page) const MEMX_LOCKED;

  // A buffer that a lease shows is given back when that ends.

  /// One that no lease shows, and that is used up or `wanted_at` before that. False if there is
  /// none.
  bool drop_one(uint64_t stale_before) MEMX_LOCKED;
  /// The same for any that has arrived, though one that is used up goes first.
  bool drop_any() MEMX_LOCKED { return drop_one(0) || drop_one(UINT64_MAX); }
  /// Those of the region, or all if that is null. Waits for their reads.
  void drop_all(Lock& lock, const Region* region) MEMX_LOCKED;

 private:
  PagerMutex& mutex_;
  Pool& pool_;
  const PageRead::Means means_;
  std::list<Shared> all_ MEMX_GUARDED;
  Sleepers awaiting_arrival_ MEMX_GUARDED;
};

}  // namespace memx
