// What callers can do with the addresses that the pager serves.
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "core/codec/codec.h"
#include "core/range_list.h"
#include "uffd/table/census.h"
#include "uffd/table/space_counters.h"

namespace memx {

class Allocations;
class Backlog;
class Compressor;
class Fetcher;
class Holds;
class Inspector;
class Lessor;
class Mapper;
class PageLease;
class PagerMutex;
class Prefetcher;
class Region;

/// Thread-safe, up to destruction, which unmaps. Ranges must lie inside the space. Pages of a heap
/// that are not allocated are skipped, so any call but read() and lease() may race with free().
class Space {
 public:
  enum class Depth { kPool, kDisk };
  /// A page from outside counts as a compression; one that only changes its address does not.
  enum class Origin { kImported, kMoved };

  /// For Pager.
  Space(std::shared_ptr<Region> region, PagerMutex& mutex, Mapper& mapper, Allocations& allocations,
        Fetcher& fetcher, Prefetcher& prefetcher, Backlog& backlog, Holds& holds,
        Compressor& compressor, const Inspector& inspector, Lessor& lessor);
  Space(const Space&) = delete;
  ~Space();

  /// Those of the whole process.
  static constinit inline RangeList<Space> all;

  std::byte* data() const;
  size_t size() const;
  bool is_heap() const;
  bool writable() const;
  SpaceCounters counters() const;
  StoredSummary summarize(PageRange pages) const;
  /// Waits for no claim, and lets go of the pager every few frames.
  Census census(PageRange pages) const;

  /// Makes unallocated pages of a heap usable, as one allocation. They read as zeros.
  void allocate(PageRange pages, Hint hint);
  /// Takes back exactly one allocation, with its memory, stored copies, pins and holds.
  void free(PageRange pages);
  /// Makes pages zeros again, or as the image has them. EINVAL, with no change, if one is held.
  Status zero(PageRange pages);
  /// Fills an untouched, allocated page from its encoding, which the caller has checked.
  Status adopt(uint64_t page, EncodedPage encoded, Origin origin);

  /// Restores stored pages, as far as the budget has room for them. Untouched pages stay so.
  Status restore(PageRange pages);
  /// The same in the background, unless thousands of requests are waiting.
  void prefetch(PageRange pages);
  /// Counts a request, which may be made in parts, if it would restore any of these heap pages.
  bool count_prefetch(PageRange pages);
  /// Counts the prefetched or newly pinned pages among these as hits, once each.
  void mark_accessed(PageRange pages);

  /// Pinned pages are not compressed when idle, and are the last to go when memory is short.
  /// Pinning restores them.
  Status pin(PageRange pages);
  void unpin(PageRange pages);

  /// Keeps pages resident and fit for system calls and DMA until release(). Holds nest. ENOMEM if
  /// no room to work would be left, EIO if a page is damaged; nothing is held then.
  Status hold(PageRange pages);
  /// EINVAL, with nothing released, unless all the pages are held.
  Status release(PageRange pages);
  /// A hold that does not nest, for mlock().
  Status lock(PageRange pages);
  void unlock(PageRange pages);

  /// Compresses resident pages now, pinned ones too, but not held or incompressible ones.
  void compress(PageRange pages, uint8_t effort);
  /// The same in the background, for pages that have not been pinned or freed by then. If thousands
  /// of requests are waiting, it is done now.
  void compress_later(PageRange pages);
  /// compress() into the packed form, which the allocation that has the pages then keeps to.
  void pack(PageRange pages);
  /// Waits for compress_later(). Returns the number of requests still pending.
  size_t flush(std::chrono::milliseconds patience);
  /// Encodes resident pages, and those stored in more than half a page, at `effort`. Returns the
  /// number of pages encoded.
  Result<uint64_t> recompress(PageRange pages, uint8_t effort);

  /// Takes all pages but held ones out of residence. To reach the disk, follow kDisk with
  /// Pager::spill_pool().
  void sleep(PageRange pages, Depth depth);
  /// Restores what sleep() took, as far as the budget has room.
  Status wake(PageRange pages);

  /// Copies bytes out without making them resident. `out` may be managed memory.
  /// `matrix` is as for lease().
  Status read(uint64_t offset, MutableBytes out, std::optional<PageRange> matrix = {}) const;
  /// Leases the first of `pages`, and as many after it as the budget allows and need no further
  /// wait. Callers loop for the rest. EIO if a file cannot be read or has changed.
  ///
  /// `matrix` says that the pages are among those, which are read in order and again and again. A
  /// model then keeps them in the pool as far as there is room, and reads the others ahead.
  Result<PageLease> lease(PageRange pages, std::optional<PageRange> matrix = {}) const;
  /// This thread has chosen these among a model's matrices, and leases them next, in this order.
  /// None is empty. Starts reading them, as far as there is room.
  void expect(std::span<const PageRange> matrices) const;

 private:
  const std::shared_ptr<Region> region_;
  PagerMutex& mutex_;
  Mapper& mapper_;
  Allocations& allocations_;
  Fetcher& fetcher_;
  Prefetcher& prefetcher_;
  Backlog& backlog_;
  Holds& holds_;
  Compressor& compressor_;
  const Inspector& inspector_;
  Lessor& lessor_;
};

}  // namespace memx
