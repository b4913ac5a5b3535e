// Reading what the disk has of some pages of a frame.
#pragma once

#include "capsule/index_fetch.h"
#include "uffd/memory/read_buffers.h"
#include "uffd/transfer/disk.h"
#include "uffd/transfer/page_sources.h"
#include "uffd/transfer/worker_pool.h"

namespace memx {

/// Used by one thread at a time until the read has ended; then check() and page() by any number.
/// The frame's region must stay open for as long as it is used.
class PageRead {
 public:
  struct Means {
    ReadBuffers& buffers;
    const Spill& spill;
    Disk& disk;
    WorkerPool& workers;
  };

  struct Order {
    Node node;
    /// Takes the first pages, as many as fit, in place of the buffer.
    MutableBytes slot;
    /// Nobody is known to wait for it.
    bool ahead;
    /// It is large enough to say something of the disk's speed.
    bool measured;
  };

  /// Takes a buffer of that size at once, for which the caller has made room.
  PageRead(Means means, PageSources sources, size_t buffer_size);

  const PageSources& sources() const { return sources_; }

  /// `done` runs once, on any thread, and must be brief. This must live until then.
  void start(const Order& order, const std::function<void()>& done) MEMX_UNLOCKED;
  /// In place of start() and check().
  Status read_and_check() MEMX_UNLOCKED;

  /// Whether the read worked and can be trusted. It must have been called before page().
  Status check() MEMX_UNLOCKED;
  /// By its number in the frame. EIO for a page that is damaged, or that check() has failed for.
  Result<EncodedPage> page(size_t page, PageOut scratch) const;

 private:
  Status take_buffer(size_t size);
  Status locate(MutableBytes slot);
  void read(const Order& order, const std::function<void()>& done);

  const Means means_;
  PageSources sources_;
  ReadBuffers::Buffer buffer_;
  std::optional<IndexFetch> index_;
  std::atomic<int> under_way_ = 1;
  Status status_;
  Mutex mutex_;
  bool checked_ MEMX_GUARDED_BY(mutex_) = false;
};

}  // namespace memx
