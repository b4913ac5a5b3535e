#include "uffd/table/region.h"

#include "capsule/tensor.h"
#include "capsule/view/use_order.h"

namespace memx {
namespace {

/// Those that have pages of their own.
std::vector<PageRange> tensors_of(const Image* image) {
  std::vector<PageRange> tensors;
  if (image == nullptr) return tensors;
  for (const Tensor& tensor : image->tensors()) {
    if (tensor.size >= kPageSize)
      tensors.push_back(PageRange::covering(tensor.offset, tensor.size));
  }
  std::ranges::sort(tensors, {}, &PageRange::first);
  return tensors;
}

AccessOrder order_for(const Image* image) {
  if (const UseOrder& use = UseOrder::of(image); use.has_places()) {
    return {use.tensors(), use.page_count()};
  }
  return {tensors_of(image), image != nullptr ? image->page_count() : 0};
}

/// Keeps the first frames of many small models from all having the same ranks. Processes that share
/// a model must agree on the seed, or each would keep other frames.
uint32_t first_rank_for(uint64_t seed) { return static_cast<uint32_t>(seed * 7919); }

/// Draws again until the rank is among the first to be kept.
uint32_t favour(uint32_t rank_number) {
  constexpr uint32_t kFarAway = 1'000'003;
  while (KeepPolicy::Entry(rank_number).rank() > 1.0 / 32) rank_number += kFarAway;
  return rank_number;
}

}  // namespace

Region::Region(uint32_t number, RegionKind& kind, sys::Mapping mapping,
               std::unique_ptr<Image> image, bool writable, uint64_t most_runs,
               std::shared_ptr<SharedModel> its_shared)
    : shared(std::move(its_shared)),
      order(order_for(image.get())),
      number_(number),
      kind_(kind),
      mapping_(std::move(mapping)),
      bytes_(mapping_.bytes()),
      image_(std::move(image)),
      writable_(writable),
      frames_per_rank_(1 + bytes_.size() / kFrameSize / most_runs),
      first_rank_(first_rank_for(shared ? image_->page_count() : number)) {
  if (!image_) return;
  allocations_[0] = {all_pages().count, {}};
  managed_pages_ = image_->page_count();
  fixed_footprint_ += image_->footprint() - image_->records_size() + order.footprint();
  for (const Tensor& tensor : image_->tensors()) {
    if (tensor.size < kPageSize) continue;
    const PageRange pages = PageRange::covering(tensor.offset, tensor.size);
    tensors_[pages.first] = {pages.count, {element_of(tensor.dtype), Role::kWeight}};
  }
}

std::string_view Region::name() const {
  return image_ ? image_->path() : std::string_view("managed memory");
}

PageRange Region::with_padding(PageRange pages) const {
  if (!image_ || pages.end() < image_->page_count()) return pages;
  return {pages.first, all_pages().end() - pages.first};
}

uint64_t Region::footprint() const {
  // Nodes of the maps and lists that an extent or a frame is in, with the allocator's headers.
  constexpr size_t kNodeSize = 64;
  // Measured: an extent and the library's records of that allocation.
  constexpr size_t kAllocationSize = 550;
  return fixed_footprint_ + calls.footprint() + (image_ ? image_->records_size() : 0) +
         frames_.capacity() * sizeof(void*) + frame_count_ * (sizeof(Frame) + 3 * kNodeSize) +
         tensors_.size() * kNodeSize + allocations_.size() * kAllocationSize;
}

Frame& Region::frame(uint64_t index) {
  MEMX_CHECK(index < bytes_.size() / kFrameSize);
  if (index >= frames_.size()) frames_.resize(index + 1);
  if (!frames_[index]) {
    const auto run = static_cast<uint32_t>(index / frames_per_rank_);
    uint32_t rank_number = first_rank_ + run;
    if (frames_per_rank_ == 1 && UseOrder::of(image()).is_needed_again(index)) {
      rank_number = favour(rank_number);
    }
    frames_[index] =
        std::make_unique<Frame>(*this, static_cast<uint32_t>(index), &bytes_[index * kFrameSize],
                                rank_number, image_ ? PageMask::all() : PageMask());
    ++frame_count_;
  }
  return *frames_[index];
}

Frame* Region::find_frame(uint64_t index) const {
  return index < frames_.size() ? frames_[index].get() : nullptr;
}

void Region::add_allocation(PageRange pages, Hint hint) {
  MEMX_CHECK(pages.end() <= all_pages().end() && !allocation_at(pages.first));
  allocations_[pages.first] = {pages.count, hint};
  managed_pages_ += pages.count;
}

void Region::remove_allocation(PageRange pages) {
  MEMX_CHECK(!image_ && allocation_at(pages.first) == pages);
  allocations_.erase(pages.first);
  managed_pages_ -= pages.count;
}

void Region::prefer_packed(uint64_t page) {
  if (const auto pages = allocation_at(page)) allocations_[pages->first].hint.packed = true;
}

std::optional<PageRange> Region::allocation_at(uint64_t page) const {
  return extent_at(allocations_, page);
}

PageRange Region::tensor_at(uint64_t page) const {
  return extent_at(tensors_, page).value_or(PageRange{});
}

std::optional<PageRange> Region::extent_at(const Extents& extents, uint64_t page) {
  auto extent = extents.upper_bound(page);
  if (extent == extents.begin()) return std::nullopt;
  --extent;
  const PageRange pages{extent->first, extent->second.page_count};
  return page < pages.end() ? std::optional(pages) : std::nullopt;
}

template <class Action>
void Region::for_each_extent(const Extents& extents, uint64_t frame_index, Action action) {
  const uint64_t first = frame_index * kPagesPerFrame;
  auto extent = extents.upper_bound(first);
  if (extent != extents.begin()) --extent;
  for (; extent != extents.end() && extent->first < first + kPagesPerFrame; ++extent) {
    action(PageMask::of({extent->first, extent->second.page_count}, frame_index),
           extent->second.hint);
  }
}

PageMask Region::usable_pages(uint64_t frame_index) const {
  PageMask usable;
  for_each_extent(allocations_, frame_index, [&](PageMask pages, Hint) { usable |= pages; });
  return usable;
}

PerPage<Hint> Region::hints(uint64_t frame_index) const {
  PerPage<Hint> hints{};
  for_each_extent(image_ ? tensors_ : allocations_, frame_index, [&](PageMask pages, Hint hint) {
    std::fill_n(hints.begin() + pages.first(), pages.count(), hint);
  });
  if (const Frame* frame = find_frame(frame_index); frame && frame->for_products()) {
    for (Hint& hint : hints) hint.packed = !frame->dense();
  }
  return hints;
}

}  // namespace memx
