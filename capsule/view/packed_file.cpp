#include "capsule/view/packed_file.h"

#include <algorithm>

#include "capsule/provenance.h"
#include "capsule/stored_contents.h"

namespace memx {
namespace {

constexpr size_t kBlockSize = 256 * kKiB;

}  // namespace

PackedFile::PackedFile(std::shared_ptr<const Capsule> capsule, const StoredFile& file)
    : capsule_(std::move(capsule)),
      file_(file),
      stored_(stored_contents(*capsule_, file)),
      contents_{stored_.name, stored_.size,
                [this](uint64_t offset, MutableBytes out) { return read(offset, out); }} {
  uint64_t end = 0;
  for (const FileSegment& segment : file.segments) ends_.push_back(end += segment.size);
}

const std::vector<Tensor>& PackedFile::tensors() const {
  std::call_once(tensors_found_,
                 [this] { tensors_ = find_tensors(contents_).value_or(std::vector<Tensor>()); });
  return tensors_;
}

bool PackedFile::describe(Provenance& provenance) const {
  provenance.add(file_.path);
  return capsule_->describe(provenance);
}

double PackedFile::stored_share() const {
  return static_cast<double>(capsule_->stored_bytes()) /
         static_cast<double>(std::max<uint64_t>(capsule_->page_count(), 1) * kPageSize);
}

// The parts of a split model share one index.
size_t PackedFile::records_size() const {
  const double share = static_cast<double>(contents_.size) /
                       static_cast<double>((capsule_->header().total_pages() + 1) * kPageSize);
  return static_cast<size_t>(share * static_cast<double>(capsule_->records_size()));
}

template <class Visit>
Status PackedFile::for_each_run(Slice slice, const Visit& visit) const {
  for (size_t at = std::ranges::upper_bound(ends_, slice.offset) - ends_.begin(); slice.size > 0;
       ++at) {
    const FileSegment& segment = file_.segments[at];
    const uint64_t left = ends_[at] - slice.offset;
    const size_t size = std::min<uint64_t>(left, slice.size);
    if (size > 0) MEMX_TRY(visit(segment.offset + segment.size - left, size));
    slice = {slice.offset + size, slice.size - size};
  }
  return {};
}

Status PackedFile::locate(Slice slice, uint64_t page, std::vector<Piece>& pieces) const {
  const size_t first = pieces.size();
  MEMX_TRY(for_each_run(slice, [&](uint64_t start, size_t size) {
    return capsule_->locate(PageRange::covering(start, size), pieces);
  }));
  for (Piece& piece : std::span(pieces).subspan(first)) piece.page = page;
  return {};
}

void PackedFile::fetch_index(Slice slice, IndexFetch& fetch) const {
  (void)for_each_run(slice, [&](uint64_t start, size_t size) {
    capsule_->fetch_index(PageRange::covering(start, size), fetch);
    return Status();
  });
}

Status PackedFile::splice(Slice slice, std::span<const Transfer> reads, Splicer& splicer,
                          PageOut out) const {
  std::ranges::fill(out.subspan(slice.size), std::byte{});
  std::byte* next = out.data();
  std::vector<Piece> pieces;
  return for_each_run(slice, [&](uint64_t start, size_t size) -> Status {
    for (const uint64_t end = start + size; start < end;) {
      const size_t skipped = start % kPageSize;
      const size_t count = std::min<uint64_t>(end - start, kPageSize - skipped);
      pieces.clear();
      MEMX_TRY(capsule_->locate({start / kPageSize, 1}, pieces));
      if (pieces.empty()) {
        next = std::fill_n(next, count, std::byte{});
      } else {
        MEMX_ASSIGN(const Bytes page, splicer.decode(pieces.front(), reads));
        next = std::copy_n(page.data() + skipped, count, next);
      }
      start += count;
    }
    return {};
  });
}

Status PackedFile::read(uint64_t offset, MutableBytes out) const {
  if (out.size() >= kBlockSize) return stored_.read(offset, out);
  const std::lock_guard lock(block_mutex_);
  while (!out.empty()) {
    if (offset < block_offset_ || offset - block_offset_ >= block_.size()) {
      std::vector<std::byte> block = std::exchange(block_, {});
      block_offset_ = round_down(offset, kBlockSize);
      block.resize(std::min<uint64_t>(kBlockSize, stored_.size - block_offset_));
      MEMX_TRY(stored_.read(block_offset_, block));
      block_ = std::move(block);
    }
    const Bytes rest = Bytes(block_).subspan(offset - block_offset_);
    const size_t count = std::min(rest.size(), out.size());
    std::copy_n(rest.data(), count, out.data());
    out = out.subspan(count);
    offset += count;
  }
  return {};
}

}  // namespace memx
