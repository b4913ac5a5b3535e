#include "tools/memx-capsule/plan/scale_model.h"

#include <algorithm>

#include "capsule/tensor.h"

namespace memx::tool {

ScaleModel::ScaleModel(const Image& original, uint64_t frames, std::string_view dtype)
    : original_(original), frames_(frames) {
  const std::vector<Tensor>& real = original.tensors();
  for (uint64_t frame = 0; frame < frames; ++frame) {
    const uint64_t offset = original_run({frame * kPagesPerFrame, 1}).first * kPageSize;
    const auto after = std::ranges::upper_bound(real, offset, {}, &Tensor::offset);
    Tensor& tensor = tensors_.emplace_back();
    tensor.dtype = dtype;
    if (dtype.empty() && after != real.begin()) tensor.dtype = std::prev(after)->dtype;
    tensor.offset = frame * kFrameSize;
    tensor.size = kFrameSize;
  }
}

size_t ScaleModel::footprint() const { return sizeof *this + footprint_of(tensors_); }

PageRange ScaleModel::original_run(PageRange pages) const {
  const uint64_t available = original_.page_count();
  const uint64_t spread_over = std::max(frames_, available / kPagesPerFrame);
  const uint64_t frame = pages.first / kPagesPerFrame * spread_over / frames_;
  const uint64_t in_frame = pages.first % kPagesPerFrame;
  const uint64_t first = (frame * kPagesPerFrame + in_frame) % available;
  return {first, std::min({pages.count, kPagesPerFrame - in_frame, available - first})};
}

Status ScaleModel::locate(PageRange pages, std::vector<Piece>& pieces) const {
  while (pages.count > 0) {
    const PageRange run = original_run(pages);
    const size_t known = pieces.size();
    MEMX_TRY(original_.locate(run, pieces));
    for (Piece& piece : std::span(pieces).subspan(known)) piece.page += pages.first - run.first;
    pages = {pages.first + run.count, pages.count - run.count};
  }
  return {};
}

void ScaleModel::fetch_index(PageRange pages, IndexFetch& fetch) const {
  while (pages.count > 0) {
    const PageRange run = original_run(pages);
    original_.fetch_index(run, fetch);
    pages = {pages.first + run.count, pages.count - run.count};
  }
}

}  // namespace memx::tool
