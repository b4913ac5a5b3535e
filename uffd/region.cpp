#include "uffd/region.h"

#include "capsule/tensor.h"

namespace memx {

Region::Region(uint32_t number, sys::Mapping mapping, std::unique_ptr<Image> image, bool writable,
               uint64_t most_runs)
    : order(image ? mapping.size() / kFrameSize : 0),
      number_(number),
      mapping_(std::move(mapping)),
      bytes_(mapping_.bytes()),
      image_(std::move(image)),
      writable_(writable),
      frames_per_rank_(1 + bytes_.size() / kFrameSize / most_runs) {
  if (is_heap()) return;
  managed_pages_ = image_->page_count();
  fixed_footprint_ +=
      image_->footprint() - image_->records_size() + bytes_.size() / kFrameSize * sizeof(uint64_t);
  for (const Tensor& tensor : image_->tensors()) {
    if (tensor.size < kPageSize) continue;
    const PageRange pages = PageRange::covering(tensor.offset, tensor.size);
    extents_[pages.first] = {pages.count, {element_of(tensor.dtype), Role::kWeight}};
  }
}

std::string_view Region::name() const {
  return is_heap() ? std::string_view("managed memory") : image_->path();
}

uint64_t Region::footprint() const {
  // Nodes of the maps and lists that an extent or a frame is in, with the allocator's headers.
  constexpr size_t kNodeSize = 64;
  // Measured: an extent and the library's records of that allocation.
  constexpr size_t kAllocationSize = 550;
  return fixed_footprint_ + (is_heap() ? 0 : image_->records_size()) +
         frames_.capacity() * sizeof(void*) + frame_count_ * (sizeof(Frame) + 3 * kNodeSize) +
         extents_.size() * (is_heap() ? kAllocationSize : kNodeSize);
}

Frame& Region::frame(uint64_t index) {
  MEMX_CHECK(index < bytes_.size() / kFrameSize);
  if (index >= frames_.size()) frames_.resize(index + 1);
  if (!frames_[index]) {
    // The offset keeps the first frames of many small models from all having the same ranks.
    constexpr uint32_t kRankOffset = 7919;
    const auto run = static_cast<uint32_t>(index / frames_per_rank_);
    frames_[index] =
        std::make_unique<Frame>(*this, static_cast<uint32_t>(index), &bytes_[index * kFrameSize],
                                number_ * kRankOffset + run);
    if (!is_heap()) frames_[index]->in_file = PageMask::all();
    ++frame_count_;
  }
  return *frames_[index];
}

Frame* Region::find_frame(uint64_t index) const {
  return index < frames_.size() ? frames_[index].get() : nullptr;
}

void Region::add_allocation(PageRange pages, Hint hint) {
  MEMX_CHECK(is_heap() && pages.end() <= all_pages().end() && !allocation_at(pages.first));
  extents_[pages.first] = {pages.count, hint};
  managed_pages_ += pages.count;
}

void Region::remove_allocation(PageRange pages) {
  MEMX_CHECK(is_heap() && allocation_at(pages.first) == pages);
  extents_.erase(pages.first);
  managed_pages_ -= pages.count;
}

std::optional<PageRange> Region::allocation_at(uint64_t page) const {
  if (!is_heap()) return all_pages();
  auto extent = extents_.upper_bound(page);
  if (extent == extents_.begin()) return std::nullopt;
  --extent;
  const PageRange pages{extent->first, extent->second.page_count};
  return page < pages.end() ? std::optional(pages) : std::nullopt;
}

template <class Action>
void Region::for_each_extent(uint64_t frame_index, Action action) const {
  const uint64_t first = frame_index * kPagesPerFrame;
  auto extent = extents_.upper_bound(first);
  if (extent != extents_.begin()) --extent;
  for (; extent != extents_.end() && extent->first < first + kPagesPerFrame; ++extent) {
    action(PageMask::of({extent->first, extent->second.page_count}, frame_index),
           extent->second.hint);
  }
}

PageMask Region::usable_pages(uint64_t frame_index) const {
  if (!is_heap()) return PageMask::all();
  PageMask usable;
  for_each_extent(frame_index, [&](PageMask pages, Hint) { usable |= pages; });
  return usable;
}

PerPage<Hint> Region::hints(uint64_t frame_index) const {
  PerPage<Hint> hints{};
  for_each_extent(frame_index, [&](PageMask pages, Hint hint) {
    for (const size_t page : pages) hints[page] = hint;
  });
  return hints;
}

}  // namespace memx
