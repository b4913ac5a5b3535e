// The count of what is in memory, and the queues that frames wait in.
#pragma once

#include <list>

#include "core/budget.h"
#include "uffd/table/frame_table.h"

namespace memx {

/// Keeps these true for the frames that have no claim, and audit() recounts them:
///   Budget::Use::kResident    == present pages, plus what loads in progress have charged
///   Budget::Use::kBookkeeping == the regions' footprints + the frames' tables + the pool's tables
/// Changes no page tables, and decides nothing.
class Accounts {
 public:
  Accounts(Budget& budget, Pool& pool) : budget_(budget), pool_(pool) {}

  /// Brings the charge for the region's own records up to date.
  void recharge(Region& region) MEMX_LOCKED {
    budget_.recharge(Budget::Use::kBookkeeping, region.charged, region.footprint());
  }
  void refund(Region& region) MEMX_LOCKED {
    budget_.recharge(Budget::Use::kBookkeeping, region.charged, 0);
  }
  void recharge_pool_tables() MEMX_LOCKED {
    budget_.recharge(Budget::Use::kBookkeeping, charged_pool_tables_, pool_.table_bytes());
  }
  /// Brings queues, charges and counters up to date after any change to the frame.
  void refile(Frame& frame) MEMX_LOCKED;
  /// Gives the pages these blobs, in page order. They have none yet.
  void attach_blobs(Frame& frame, PageMask pages, std::span<const Pool::Stored> blobs) MEMX_LOCKED;
  void drop_blobs(Frame& frame, PageMask pages) MEMX_LOCKED;

  /// Oldest first.
  const std::list<Frame*>& queue(FrameQueue name) const MEMX_LOCKED {
    return queues_[static_cast<size_t>(name)];
  }
  /// Ages are counted in loads.
  void count_load(Frame& frame) MEMX_LOCKED { frame.filing.load_number_ = ++loads_; }
  uint64_t age_of(const Frame& frame) const MEMX_LOCKED {
    const Filing& filing = frame.filing;
    const bool doubted = filing.queue_ == FrameQueue::kAhead && filing.doubts_ != doubts_;
    return doubted ? loads_ : loads_ - filing.load_number_;
  }
  /// Makes the frame the youngest, and sends it to the back of its queue.
  void freshen(Frame& frame) MEMX_LOCKED;
  /// Makes the frames that were loaded in advance the first to go, unless they are freshened.
  void doubt_read_ahead() MEMX_LOCKED { ++doubts_; }
  /// A frame with cached copies that the policy did not ask for, as a sleeping model has; or null.
  Frame* first_dormant() const MEMX_LOCKED { return dormant_.empty() ? nullptr : dormant_.front(); }

  uint64_t bytes_in(FrameQueue name, Side side) const MEMX_LOCKED {
    return bytes_[static_cast<size_t>(name)][static_cast<size_t>(side)];
  }
  uint64_t held_bytes() const MEMX_LOCKED { return held_bytes_; }
  /// The pool, apart from its copies of model pages.
  uint64_t owned_pool_bytes() const MEMX_LOCKED {
    return left_after(budget_.used(Budget::Use::kPool), pool_.cache_segment_bytes());
  }
  /// What the segments with those copies do not use.
  uint64_t cache_gaps() const MEMX_LOCKED {
    return left_after(pool_.cache_segment_bytes(), cached_bytes_);
  }
  uint64_t owned_bytes() const MEMX_LOCKED {
    return bytes_in(FrameQueue::kRecent, Side::kOwned) + owned_pool_bytes();
  }
  /// What a model's frame takes in the pool.
  uint64_t pooled_frame_size() const MEMX_LOCKED { return pooled_frame_size_; }

  /// Aborts unless the sums, queues and charges agree with the table's frames.
  void audit(const FrameTable& table) const MEMX_LOCKED;

 private:
  static constexpr size_t kQueues = static_cast<size_t>(FrameQueue::kNone) + 1;
  /// The sum of present pages, by queue and Side.
  using QueueBytes = std::array<std::array<uint64_t, 2>, kQueues>;

  static uint64_t& sum_for(QueueBytes& bytes, const Frame& frame) MEMX_LOCKED;
  static FrameQueue queue_for(const Frame& frame) MEMX_LOCKED;
  void move_to(Frame& frame, FrameQueue target) MEMX_LOCKED;
  void audit_filing(Frame& frame) const MEMX_LOCKED;

  Budget& budget_;
  Pool& pool_;
  std::array<std::list<Frame*>, kQueues> queues_ MEMX_GUARDED;
  QueueBytes bytes_ MEMX_GUARDED = {};
  std::list<Frame*> dormant_ MEMX_GUARDED;
  uint64_t held_bytes_ MEMX_GUARDED = 0;
  uint64_t cached_bytes_ MEMX_GUARDED = 0;
  uint64_t cached_pages_ MEMX_GUARDED = 0;
  /// Until measured, that of BF16 weights.
  uint64_t pooled_frame_size_ MEMX_GUARDED = kFrameSize / 3 * 2;
  uint64_t charged_pool_tables_ MEMX_GUARDED = 0;
  uint64_t loads_ MEMX_GUARDED = 0;
  uint32_t doubts_ MEMX_GUARDED = 0;
};

}  // namespace memx
