// One mapping of managed memory: a model or a heap.
#pragma once

#include <map>
#include <optional>

#include "capsule/image.h"
#include "core/sys/memory.h"
#include "uffd/table/frame.h"
#include "uffd/policy/access_order.h"
#include "uffd/table/space_counters.h"

namespace memx {

/// Guarded by the pager's mutex, apart from what is const. Frames live as long as their region.
class Region {
 public:
  /// `image` is null for a heap. `number` is unique in the pager. The frames that stay resident are
  /// chosen in runs, so that there are at most `most_runs`.
  Region(uint32_t number, sys::Mapping mapping, std::unique_ptr<Image> image, bool writable,
         uint64_t most_runs);

  uint32_t number() const { return number_; }
  MutableBytes bytes() const { return bytes_; }
  const Image* image() const { return image_.get(); }
  bool is_heap() const { return image_ == nullptr; }
  bool writable() const { return writable_; }
  /// For messages: the model's path, or words for the heap.
  std::string_view name() const;
  /// The memory of this record, its frames and its image.
  uint64_t footprint() const;
  /// The image's size, or the sum of the allocations.
  uint64_t managed_bytes() const { return managed_pages_ * kPageSize; }

  /// Frames are recorded from their first use.
  Frame& frame(uint64_t index);
  Frame* find_frame(uint64_t index) const;
  /// Calls `action(frame, pages)` for the recorded frames. It may release the mutex meanwhile.
  template <class Action>
  void for_each_frame(PageRange range, Action action) const {
    for (uint64_t index = range.first / kPagesPerFrame;
         range.count > 0 && index * kPagesPerFrame < range.end() && index < frames_.size();
         ++index) {
      if (Frame* found = frames_[index].get()) action(*found, PageMask::of(range, index));
    }
  }
  PageRange all_pages() const { return {0, bytes_.size() / kPageSize}; }
  /// A range that reaches a model's end, with the zeros that fill its last frame.
  PageRange with_padding(PageRange pages) const {
    if (is_heap() || pages.end() < managed_pages_) return pages;
    return {pages.first, all_pages().end() - pages.first};
  }

  void add_allocation(PageRange pages, Hint hint);
  void remove_allocation(PageRange pages);
  /// The allocation that a page of a heap is in; for a model, all pages.
  std::optional<PageRange> allocation_at(uint64_t page) const;
  /// The frame's pages that may be touched.
  PageMask usable_pages(uint64_t frame_index) const;
  PerPage<Hint> hints(uint64_t frame_index) const;

  /// Once it is closed and has no claims. Does not need the mutex.
  void unmap() { mapping_ = {}; }

  /// Nothing is loaded or scheduled from then on.
  bool closed = false;
  /// From a call that takes pages out until the next fault. Read-ahead is planned after its thread
  /// has been woken, and would otherwise undo that thread's next call.
  bool resting = false;
  /// Claims on its frames.
  size_t claims = 0;
  SpaceCounters counters;
  AccessOrder order;
  /// For Residency: frames that the policy keeps, and its time at the latest miss or touch.
  size_t kept_frames = 0;
  std::optional<uint64_t> seen_at;
  /// What the budget has been charged for footprint().
  uint64_t charged = 0;

 private:
  /// An allocation, or a tensor that has pages of its own.
  struct Extent {
    uint64_t page_count;
    Hint hint;
  };

  template <class Action>
  void for_each_extent(uint64_t frame_index, Action action) const;

  const uint32_t number_;
  sys::Mapping mapping_;
  const MutableBytes bytes_;
  const std::unique_ptr<Image> image_;
  const bool writable_;
  const uint64_t frames_per_rank_;
  uint64_t fixed_footprint_ = sizeof(Region);
  std::vector<std::unique_ptr<Frame>> frames_;
  size_t frame_count_ = 0;
  /// By first page.
  std::map<uint64_t, Extent> extents_;
  uint64_t managed_pages_ = 0;
};

}  // namespace memx
