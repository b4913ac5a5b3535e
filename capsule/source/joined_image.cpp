#include "capsule/source/joined_image.h"

#include <algorithm>

#include "capsule/tensor.h"

namespace memx {

PageRange JoinedImage::Part::share_of(PageRange pages) const {
  const uint64_t first = std::min(left_after(pages.first, first_page), image->page_count());
  const uint64_t end = std::min(left_after(pages.end(), first_page), image->page_count());
  return {first, end - first};
}

void JoinedImage::append(std::unique_ptr<Image> image, std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    tensor.offset += page_count_ * kPageSize;
    tensors_.push_back(std::move(tensor));
  }
  parts_.push_back({std::move(image), page_count_});
  page_count_ += parts_.back().image->page_count();
}

bool JoinedImage::describe(Provenance& provenance) const {
  return std::ranges::all_of(parts_,
                             [&](const Part& part) { return part.image->describe(provenance); });
}

uint64_t JoinedImage::stored_bytes() const {
  uint64_t total = 0;
  for (const Part& part : parts_) total += part.image->stored_bytes();
  return total;
}

size_t JoinedImage::footprint() const {
  size_t total = sizeof *this + footprint_of(tensors_) + parts_.capacity() * sizeof(Part);
  for (const Part& part : parts_) total += part.image->footprint();
  return total;
}

size_t JoinedImage::records_size() const {
  size_t total = 0;
  for (const Part& part : parts_) total += part.image->records_size();
  return total;
}

Status JoinedImage::locate(PageRange pages, std::vector<Piece>& pieces) const {
  for (const Part& part : parts_) {
    const PageRange share = part.share_of(pages);
    if (share.count == 0) continue;
    const size_t before = pieces.size();
    MEMX_TRY(part.image->locate(share, pieces));
    for (Piece& piece : std::span(pieces).subspan(before)) piece.page += part.first_page;
  }
  return {};
}

void JoinedImage::fetch_index(PageRange pages, IndexFetch& fetch) const {
  for (const Part& part : parts_) {
    const PageRange share = part.share_of(pages);
    if (share.count > 0) part.image->fetch_index(share, fetch);
  }
}

void JoinedImage::limit_index(size_t bytes) const {
  const double per_page =
      static_cast<double>(bytes) / static_cast<double>(std::max<uint64_t>(page_count_, 1));
  for (const Part& part : parts_) {
    part.image->limit_index(
        static_cast<size_t>(per_page * static_cast<double>(part.image->page_count())));
  }
}

Status JoinedImage::check_reads(std::span<const Transfer> reads, Time begun) const {
  for (const Part& part : parts_) MEMX_TRY(part.image->check_reads(reads, begun));
  return {};
}

}  // namespace memx
