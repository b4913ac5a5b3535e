#include "capsule/stored_contents.h"

#include <algorithm>

#include "capsule/page_reader.h"

namespace memx {
namespace {

Status read_stored(const Capsule& capsule, const StoredFile& file, uint64_t offset,
                   MutableBytes out) {
  constexpr uint64_t kPagesAtOnce = 16;
  PageReader reader(capsule);
  std::vector<std::byte> buffer(kPagesAtOnce * kPageSize);
  for (const FileSegment& segment : file.segments) {
    while (offset < segment.size && !out.empty()) {
      const uint64_t start = segment.offset + offset;
      const size_t skipped = start % kPageSize;
      const size_t size = std::min({segment.size - offset, out.size(), buffer.size() - skipped});
      const PageRange pages = PageRange::covering(start, size);
      MEMX_TRY(reader.read(pages, std::span(buffer).first(pages.count * kPageSize)));
      std::ranges::copy(std::span(buffer).subspan(skipped, size), out.begin());
      out = out.subspan(size);
      offset += size;
    }
    if (out.empty()) break;
    offset -= segment.size;
  }
  return {};
}

}  // namespace

Contents stored_contents(const Capsule& capsule, const StoredFile& file) {
  return {fmt::format("{}: {}", capsule.path(), file.path), file.size(),
          [&capsule, &file](uint64_t offset, MutableBytes out) {
            return read_stored(capsule, file, offset, out);
          }};
}

}  // namespace memx
