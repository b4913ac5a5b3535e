#include "capsule/view/splicer.h"

#include <algorithm>

#include "core/checksum.h"

namespace memx {

Result<Bytes> Splicer::decode(const Piece& piece, std::span<const Transfer> reads) {
  // With the checksum, since another capsule may have taken the address of one that was closed.
  const auto identity = [](const Piece& of) {
    return std::tie(of.file, of.offset, of.size, of.codec, of.checksum);
  };
  if (latest_ && identity(*latest_) == identity(piece)) return Bytes(page_);
  latest_.reset();

  const auto read = std::ranges::find_if(reads, [&](const Transfer& each) {
    return each.file == piece.file && each.offset <= piece.offset &&
           piece.offset + piece.size <= each.offset + each.needed;
  });
  const std::string& path = piece.file->path();
  if (read == reads.end()) return fail(EIO, "{}: page {} has not been read", path, piece.page);
  const Bytes stored = read->buffer.subspan(piece.offset - read->offset, piece.size);
  if (page_checksum(stored) != piece.checksum) {
    return fail(EIO, "{}: page {} is damaged: wrong checksum for the {} bytes at offset {}", path,
                piece.page, piece.size, piece.offset);
  }
  MEMX_TRY(decoder_.decode({piece.codec, stored}, page_).in(path));
  latest_ = piece;
  return Bytes(page_);
}

}  // namespace memx
