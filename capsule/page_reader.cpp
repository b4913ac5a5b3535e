#include "capsule/page_reader.h"

namespace memx {

Status PageReader::read(PageRange pages, MutableBytes out) {
  MEMX_CHECK(out.size() == pages.count * kPageSize);
  std::vector<Piece> pieces;
  MEMX_TRY(image_.locate(pages, pieces));
  const PageBatch batch(std::move(pieces));
  if (batch.buffer_size() > buffer_.size()) {
    MEMX_ASSIGN(buffer_, sys::Mapping::create(batch.buffer_size()));
  }
  const MutableBytes buffer = buffer_.bytes().first(batch.buffer_size());
  MEMX_TRY(batch.read_now(buffer).status());
  for (uint64_t page = pages.first; page < pages.end(); ++page) {
    MEMX_ASSIGN(const EncodedPage encoded, batch.page(page, buffer, PageOut(scratch_)));
    const PageOut place = out.subspan((page - pages.first) * kPageSize).first<kPageSize>();
    if (const Status decoded = decoder_.decode(encoded, place); !decoded.ok()) {
      return decoded.in(fmt::format("{}: damaged: page {}", image_.path(), page));
    }
  }
  return {};
}

}  // namespace memx
