#include "capsule/file_map.h"

#include <algorithm>

namespace memx {

FileMap::FileMap(std::span<const StoredFile> files) {
  for (uint32_t file = 0; file < files.size(); ++file) {
    uint64_t position = 0;
    for (const FileSegment& segment : files[file].segments) {
      if (segment.size != 0) {
        extents_.push_back({segment.offset, segment.size, position, Hint(), file});
      }
      position += segment.size;
    }
  }
  std::ranges::sort(extents_, {}, &Extent::offset);
  reach_.reserve(extents_.size());
  for (const Extent& extent : extents_) {
    reach_.push_back(std::max(extent.end(), reach_.empty() ? 0 : reach_.back()));
  }
}

std::vector<Extent> FileMap::parts_in(PageRange pages) const {
  const uint64_t start = pages.first * kPageSize;
  std::vector<Extent> parts;
  for (size_t at = std::ranges::upper_bound(reach_, start) - reach_.begin();
       at < extents_.size() && extents_[at].offset < pages.end() * kPageSize; ++at) {
    if (extents_[at].end() > start) parts.push_back(extents_[at].within(pages));
  }
  return parts;
}

}  // namespace memx
