#include "core/io/page_batch.h"

#include <algorithm>
#include <cstring>

#include "core/checksum.h"

namespace memx {
namespace {

// A gap up to this size is cheaper to read than to skip with a second request.
constexpr uint64_t kLargestGap = 32 * kKiB;

Status check(const Piece& piece, Bytes stored) {
  if (!piece.checksum || *piece.checksum == page_checksum(stored)) return {};
  return fail(EIO, "{}: page {} is damaged: wrong checksum for the {} bytes at offset {}",
              piece.file->path(), piece.page, piece.size, piece.offset);
}

}  // namespace

PageBatch::PageBatch(std::vector<Piece> pieces) : pieces_(std::move(pieces)) {
  MEMX_CHECK(std::ranges::is_sorted(pieces_, {}, &Piece::page));
  positions_.resize(pieces_.size());
  plan_reads();
}

void PageBatch::plan_reads() {
  std::vector<const Piece*> by_place;
  by_place.reserve(pieces_.size());
  for (const Piece& piece : pieces_) {
    if (piece.size > 0) by_place.push_back(&piece);
  }
  std::ranges::sort(by_place, [](const Piece* a, const Piece* b) {
    return a->file == b->file ? a->offset < b->offset : std::less<>()(a->file, b->file);
  });

  // buffer_size_ <= allowance throughout: a piece alone never needs more than it adds.
  size_t allowance = 0;
  size_t extent_position = 0;
  for (const Piece* piece : by_place) {
    allowance += piece->size + 2 * kDiskBlock;
    const uint64_t start = round_down(piece->offset, kDiskBlock);
    const uint64_t end = piece->offset + piece->size;
    const auto can_grow = [&](const Extent& last) {
      return last.file == piece->file && start <= round_up(last.end, kDiskBlock) + kLargestGap &&
             extent_position + round_up(end, kDiskBlock) - last.start <= allowance;
    };
    if (extents_.empty() || !can_grow(extents_.back())) {
      extents_.push_back({piece->file, start, end});
      extent_position = buffer_size_;
    }
    Extent& extent = extents_.back();
    extent.end = std::max(extent.end, end);
    buffer_size_ = extent_position + round_up(extent.end, kDiskBlock) - extent.start;
    positions_[piece - pieces_.data()] = extent_position + piece->offset - extent.start;
  }
}

std::vector<Transfer> PageBatch::reads(MutableBytes buffer) const {
  MEMX_CHECK(buffer.size() >= buffer_size_);
  std::vector<Transfer> transfers;
  transfers.reserve(extents_.size());
  for (const Extent& extent : extents_) {
    const size_t needed = extent.end - extent.start;
    const size_t length = round_up(needed, kDiskBlock);
    transfers.push_back({extent.file, extent.start, buffer.first(length), needed});
    buffer = buffer.subspan(length);
  }
  return transfers;
}

Result<size_t> PageBatch::read_now(MutableBytes buffer) const {
  for (const Transfer& read : reads(buffer)) {
    MEMX_ASSIGN(const size_t count, read.file->read_some(read.offset, read.buffer));
    if (count < read.needed) return read.file->ends_before(read.offset + read.needed);
  }
  return extents_.size();
}

Result<EncodedPage> PageBatch::page(uint64_t page, Bytes buffer, PageOut scratch) const {
  MEMX_CHECK(buffer.size() >= buffer_size_);
  const auto parts = std::ranges::equal_range(pieces_, page, {}, &Piece::page);
  if (parts.empty()) return EncodedPage{};
  const auto stored = [&](const Piece& piece) {
    return buffer.subspan(positions_[&piece - pieces_.data()], piece.size);
  };
  for (const Piece& piece : parts) MEMX_TRY(check(piece, stored(piece)));

  const Piece& first = parts.front();
  if (first.codec != Codec::kRaw || (parts.size() == 1 && first.at == 0)) {
    return EncodedPage{first.codec, stored(first)};
  }
  std::memset(scratch.data(), 0, kPageSize);
  for (const Piece& piece : parts) {
    MEMX_CHECK(piece.codec == Codec::kRaw && uint64_t{piece.at} + piece.size <= kPageSize);
    std::ranges::copy(stored(piece), scratch.begin() + piece.at);
  }
  return EncodedPage{Codec::kRaw, scratch};
}

}  // namespace memx
