// One mapping of managed memory: a model or a heap.
#pragma once

#include <map>
#include <optional>

#include "capsule/image.h"
#include "core/sys/memory.h"
#include "uffd/policy/access_order.h"
#include "uffd/policy/call_order.h"
#include "uffd/table/frame.h"
#include "uffd/table/region_kind.h"
#include "uffd/table/space_counters.h"

namespace memx {

class SharedModel;

/// Frames live as long as their region.
class Region {
 public:
  /// A region with an `image` is one allocation from the start. `number` is unique in the pager.
  /// The frames that stay resident are chosen in runs, so that there are at most `most_runs`.
  Region(uint32_t number, RegionKind& kind, sys::Mapping mapping, std::unique_ptr<Image> image,
         bool writable, uint64_t most_runs, std::shared_ptr<SharedModel> its_shared = {});

  uint32_t number() const { return number_; }
  RegionKind& kind() const { return kind_; }
  MutableBytes bytes() const { return bytes_; }
  PageRange all_pages() const { return {0, bytes_.size() / kPageSize}; }
  /// The file behind it, or null.
  const Image* image() const { return image_.get(); }
  bool writable() const { return writable_; }
  /// For messages: the model's path, or words for the heap.
  std::string_view name() const;
  /// A range that reaches the image's end, with the zeros that fill its last frame.
  PageRange with_padding(PageRange pages) const;
  /// The memory of this record, its frames and its image.
  uint64_t footprint() const MEMX_LOCKED;
  /// The image's size, or the sum of the allocations.
  uint64_t managed_bytes() const MEMX_LOCKED { return managed_pages_ * kPageSize; }

  /// Frames are recorded from their first use.
  Frame& frame(uint64_t index) MEMX_LOCKED;
  Frame* find_frame(uint64_t index) const MEMX_LOCKED;
  /// Null if it has no record and no file either, so that it is all zeros.
  Frame* frame_unless_blank(uint64_t index) MEMX_LOCKED {
    return image_ ? &frame(index) : find_frame(index);
  }
  /// Calls `action(frame, pages)` for the recorded frames. It may release the mutex meanwhile.
  template <class Action>
  void for_each_frame(PageRange range, Action action) const MEMX_LOCKED {
    for (uint64_t index = range.first / kPagesPerFrame;
         range.count > 0 && index * kPagesPerFrame < range.end() && index < frames_.size();
         ++index) {
      if (Frame* found = frames_[index].get()) action(*found, PageMask::of(range, index));
    }
  }

  void add_allocation(PageRange pages, Hint hint) MEMX_LOCKED;
  void remove_allocation(PageRange pages) MEMX_LOCKED;
  /// The allocation that has this page is stored in the packed form from now on.
  void prefer_packed(uint64_t page) MEMX_LOCKED;
  std::optional<PageRange> allocation_at(uint64_t page) const MEMX_LOCKED;
  /// The frame's pages that may be touched.
  PageMask usable_pages(uint64_t frame_index) const MEMX_LOCKED;
  PerPage<Hint> hints(uint64_t frame_index) const MEMX_LOCKED;
  /// The pages of the tensor that has this one to itself; none if there is no such tensor.
  PageRange tensor_at(uint64_t page) const;

  /// Once it is closed and has no claims.
  void unmap() MEMX_UNLOCKED { mapping_ = {}; }

  /// Its commons, or null. Constant until the region is closed and has no claims.
  std::shared_ptr<SharedModel> shared;
  /// Nothing is loaded or scheduled from then on.
  bool closed MEMX_GUARDED = false;
  /// From a call that takes pages out until the next fault. Read-ahead is planned after its thread
  /// has been woken, and would otherwise undo that thread's next call.
  bool resting MEMX_GUARDED = false;
  SpaceCounters counters MEMX_GUARDED;
  AccessOrder order MEMX_GUARDED;
  CallOrder calls MEMX_GUARDED;
  /// For FrameTable: claims on its frames.
  size_t claims MEMX_GUARDED = 0;
  /// For Accounts: frames that the policy keeps, and what footprint() was when last charged.
  size_t kept_frames MEMX_GUARDED = 0;
  uint64_t charged MEMX_GUARDED = 0;
  /// For Residency: the policy's time at the latest miss or touch.
  std::optional<uint64_t> seen_at MEMX_GUARDED;
  /// For Residency: the policy's time between two products of one frame, smoothed.
  uint64_t cycle MEMX_GUARDED = 0;
  /// For Residency: its part of the sum of lanes.
  size_t lanes MEMX_GUARDED = 0;
  /// For Residency: its frames by Frame::use().
  size_t pointer_frames MEMX_GUARDED = 0, product_frames MEMX_GUARDED = 0;

 private:
  struct Extent {
    uint64_t page_count;
    Hint hint;
  };
  /// By first page.
  using Extents = std::map<uint64_t, Extent>;

  static std::optional<PageRange> extent_at(const Extents& extents, uint64_t page);
  template <class Action>
  static void for_each_extent(const Extents& extents, uint64_t frame_index, Action action);

  const uint32_t number_;
  RegionKind& kind_;
  sys::Mapping mapping_;
  const MutableBytes bytes_;
  const std::unique_ptr<Image> image_;
  const bool writable_;
  const uint64_t frames_per_rank_;
  const uint32_t first_rank_;
  uint64_t fixed_footprint_ = sizeof(Region);
  /// The image's tensors that have pages of their own.
  Extents tensors_;
  Extents allocations_ MEMX_GUARDED;
  uint64_t managed_pages_ MEMX_GUARDED = 0;
  std::vector<std::unique_ptr<Frame>> frames_ MEMX_GUARDED;
  size_t frame_count_ MEMX_GUARDED = 0;
};

}  // namespace memx
