#include "capsule/packing.h"

#include <algorithm>
#include <cstring>

namespace memx {
namespace {

// Gives the files' bytes outside their tensors a place after the image, as further extents. Returns
// the segments that make up each file.
std::vector<StoredFile> place_other_bytes(Layout& layout, const std::vector<SourceFile>& files) {
  std::vector<Extent> in_file_order = layout.extents;
  std::ranges::sort(in_file_order, {},
                    [](const Extent& e) { return std::pair(e.file, e.file_offset); });
  auto next = in_file_order.begin();
  uint64_t next_place = layout.page_count * kPageSize;
  std::vector<StoredFile> stored;
  for (uint32_t file = 0; file < files.size(); ++file) {
    std::vector<FileSegment> segments;
    uint64_t position = 0;
    const auto add = [&](const Extent& extent) {
      if (segments.empty() || segments.back().offset + segments.back().size != extent.offset) {
        segments.push_back({extent.offset, 0});
      }
      segments.back().size += extent.size;
      position += extent.size;
    };
    const auto add_other_bytes_until = [&](uint64_t end) {
      if (position == end) return;
      layout.extents.push_back({next_place, end - position, position, Hint(), file});
      next_place = layout.extents.back().end();
      add(layout.extents.back());
    };
    for (; next != in_file_order.end() && next->file == file; ++next) {
      add_other_bytes_until(next->file_offset);
      add(*next);
    }
    add_other_bytes_until(files[file].stamp.size);
    stored.push_back({files[file].path, std::move(segments)});
  }
  return stored;
}

}  // namespace

Packing Packing::of(std::vector<Tensor> tensors, const std::vector<SourceFile>& files) {
  Packing packing{Layout::of(std::move(tensors)), {}};
  Layout& layout = packing.layout;
  packing.files = place_other_bytes(layout, files);
  packing.total_pages =
      layout.extents.empty() ? 0 : divide_up(layout.extents.back().end(), kPageSize);
  return packing;
}

Status SourceEncoder::encode(PageRange pages) {
  MEMX_CHECK(pages.count <= kPagesPerFrame);
  MEMX_TRY(read(pages));
  encoded_.clear();
  for (uint64_t page = pages.first; page < pages.end(); ++page) {
    const std::span extents = layout_.touching({page, 1});
    std::byte* const start = &frame_[(page - pages.first) * kPageSize];
    const size_t size = extents.back().within({page, 1}).end() - page * kPageSize;
    // A shared page is encoded as its largest tensor would be.
    Hint hint = std::ranges::max(extents, {}, &Extent::size).hint;
    hint.effort = wishes_.effort;
    hint.packed = wishes_.packed;
    const EncodedPage result = encoder_.encode({start, size}, hint);
    // The plain bytes are no longer needed, so their place keeps the result.
    if (!result.bytes.empty() && result.bytes.data() != start) {
      std::memcpy(start, result.bytes.data(), result.bytes.size());
    }
    encoded_.push_back({result.codec, {start, result.bytes.size()}});
  }
  return {};
}

Status SourceEncoder::read(PageRange pages) {
  size_t filled = 0;
  for (const Extent& whole : layout_.touching(pages)) {
    const Extent extent = whole.within(pages);
    const size_t at = extent.offset - pages.first * kPageSize;
    std::memset(&frame_[filled], 0, at - filled);
    MEMX_TRY(
        reader_.read(extent.file, extent.file_offset, std::span(frame_).subspan(at, extent.size)));
    filled = at + extent.size;
  }
  return {};
}

}  // namespace memx
