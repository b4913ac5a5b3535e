#include "capsule/layout.h"

#include <algorithm>

#include "capsule/layer_order.h"
#include "capsule/tensor.h"

namespace memx {
namespace {

void sort_by_layer(std::vector<Tensor>& tensors) {
  std::vector<std::pair<std::string, size_t>> keys;
  keys.reserve(tensors.size());
  for (const Tensor& tensor : tensors) keys.emplace_back(layer_order_key(tensor.name), keys.size());
  std::ranges::sort(keys);
  std::vector<Tensor> sorted;
  sorted.reserve(tensors.size());
  for (const auto& [key, position] : keys) sorted.push_back(std::move(tensors[position]));
  tensors = std::move(sorted);
}

// Hands out places in the image.
class Packer {
 public:
  uint64_t page_count() const { return end_ / kPageSize; }

  /// Tensors of one non-empty `layer` may share a page although larger ones come between them.
  uint64_t place(uint64_t size, std::string_view layer) {
    if (size >= kPageSize) return std::exchange(end_, end_ + round_up(size, kPageSize));
    const bool near = shared_end_ == end_ || (!layer.empty() && layer == shared_layer_);
    if (size == 0) return near ? shared_next_ : end_;
    if (!near || size > shared_end_ - shared_next_) {
      shared_next_ = end_;
      shared_end_ = end_ += kPageSize;
    }
    shared_layer_ = layer;
    return std::exchange(shared_next_, shared_next_ + round_up(size, kTensorAlignment));
  }

 private:
  uint64_t end_ = 0;
  // The free part of the latest shared page, and the layer that last used it.
  uint64_t shared_next_ = 0;
  uint64_t shared_end_ = 0;
  std::string_view shared_layer_;
};

}  // namespace

Extent Extent::within(PageRange pages) const {
  const uint64_t from = std::max(offset, pages.first * kPageSize);
  const uint64_t to = std::min(end(), pages.end() * kPageSize);
  return {from, to - from, file_offset + (from - offset), hint, file};
}

Layout Layout::of(std::vector<Tensor> in_files) {
  Layout layout;
  layout.tensors = std::move(in_files);
  sort_by_layer(layout.tensors);
  layout.extents.reserve(layout.tensors.size());
  Packer packer;
  for (Tensor& tensor : layout.tensors) {
    const std::string_view layer = layer_of(tensor.name);
    const uint64_t file_offset = std::exchange(tensor.offset, packer.place(tensor.size, layer));
    if (tensor.size == 0) continue;
    layout.extents.push_back({tensor.offset,
                              tensor.size,
                              file_offset,
                              {element_of(tensor.dtype), Role::kWeight},
                              tensor.file});
  }
  layout.page_count = packer.page_count();
  std::ranges::sort(layout.extents, {}, &Extent::offset);
  std::ranges::sort(layout.tensors, {},
                    [](const Tensor& t) { return std::tie(t.offset, t.size, t.name); });
  return layout;
}

std::span<const Extent> Layout::touching(PageRange pages) const {
  if (pages.count == 0) return {};
  const auto first = std::ranges::upper_bound(extents, pages.first * kPageSize, {}, &Extent::end);
  return {first, std::ranges::lower_bound(extents, pages.end() * kPageSize, {}, &Extent::offset)};
}

}  // namespace memx
