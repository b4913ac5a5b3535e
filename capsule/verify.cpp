#include "capsule/verify.h"

#include <algorithm>

#include "capsule/page_reader.h"

namespace memx {

Status verify_capsule(const Capsule& capsule) {
  const format::Header& header = capsule.header();
  PageReader reader(capsule);
  std::vector<std::byte> frame(kFrameSize);
  std::vector<Piece> pieces;
  // Each page is stored where the last one ended, or repeats bytes from before that.
  uint64_t data_end = sizeof header;
  uint64_t image_end = sizeof header;
  for (uint64_t first = 0; first < header.total_pages(); first += kPagesPerFrame) {
    const PageRange pages{first, std::min(kPagesPerFrame, header.total_pages() - first)};
    MEMX_TRY(reader.read(pages, std::span(frame).first(pages.count * kPageSize)));
    pieces.clear();
    MEMX_TRY(capsule.locate(pages, pieces));
    for (const Piece& piece : pieces) {
      if (piece.offset == data_end) data_end += piece.size;
      if (piece.offset + piece.size > data_end) {
        return fail(EINVAL, "{}: page {} is stored out of order", capsule.path(), piece.page);
      }
      if (piece.page < header.image_pages) image_end = data_end;
    }
  }
  if (data_end != header.catalog_offset() || image_end != sizeof header + header.image_data_size) {
    return fail(EINVAL, "{}: the pages do not add up to the sizes in the header", capsule.path());
  }
  return {};
}

}  // namespace memx
