#include "capsule/view/file_view.h"

#include <algorithm>

#include "capsule/provenance.h"
#include "capsule/tensor.h"
#include "capsule/view/packed_file.h"

namespace memx {

FileView::FileView(std::shared_ptr<const MappableFile> file, uint64_t page_count)
    : file_(std::move(file)),
      packed_(dynamic_cast<const PackedFile*>(file_.get())),
      page_count_(page_count) {}

FileView::FileView(std::shared_ptr<const MappableFile> file, uint64_t offset, uint64_t size)
    : FileView(std::move(file), divide_up(size, kPageSize)) {
  add_window(offset, size);
  for (const Tensor& tensor : file_->tensors()) {
    const uint64_t start = std::max(tensor.offset, offset);
    const uint64_t end = std::min(tensor.offset + tensor.size, offset + size);
    if (start >= end) continue;
    tensors_.push_back(
        {.name = tensor.name,
         .dtype = tensor.dtype,
         .shape = end - start == tensor.size ? tensor.shape : std::vector<uint64_t>(),
         .offset = start - offset,
         .size = end - start});
  }
  use_order_ = UseOrder(tensors_, page_count_);
}

std::optional<PageRange> FileView::add_window(uint64_t offset, uint64_t size) {
  const std::lock_guard lock(mutex_);
  const PageRange pages{pages_taken_, divide_up(size, kPageSize)};
  if (pages.end() > page_count_) return std::nullopt;
  const uint64_t in_file = std::min(size, left_after(file_->contents().size, offset));
  windows_.push_back({pages.first, {offset, in_file}});
  pages_taken_ = pages.end();
  return pages;
}

bool FileView::describe(Provenance& provenance) const {
  const std::lock_guard lock(mutex_);
  if (pages_taken_ < page_count_) return false;
  for (const Window& window : windows_) {
    provenance.add(window.bytes.offset);
    provenance.add(window.bytes.size);
  }
  return file_->describe(provenance);
}

MappableFile::Slice FileView::slice_of(uint64_t page) const {
  const std::lock_guard lock(mutex_);
  const auto after = std::ranges::upper_bound(windows_, page, {}, &Window::first_page);
  if (after == windows_.begin()) return {};
  const auto& [first_page, bytes] = after[-1];
  const uint64_t skipped = (page - first_page) * kPageSize;
  return {bytes.offset + skipped, std::min<size_t>(left_after(bytes.size, skipped), kPageSize)};
}

uint64_t FileView::stored_bytes() const {
  return static_cast<uint64_t>(file_->stored_share() *
                               static_cast<double>(page_count_ * kPageSize));
}

size_t FileView::footprint() const {
  return sizeof *this + footprint_of(tensors_) + use_order_.footprint() + records_size();
}

// A program may map each tensor by itself, and the views then share the file's records.
size_t FileView::records_size() const {
  const double share = static_cast<double>(page_count_ * kPageSize) /
                       static_cast<double>(file_->contents().size + 1);
  return static_cast<size_t>(std::min(share, 1.0) * static_cast<double>(file_->records_size()));
}

Status FileView::locate(PageRange pages, std::vector<Piece>& pieces) const {
  for (uint64_t page = pages.first; page < pages.end(); ++page) {
    if (const auto slice = slice_of(page); slice.size > 0) {
      MEMX_TRY(file_->locate(slice, page, pieces));
    }
  }
  return {};
}

void FileView::fetch_index(PageRange pages, IndexFetch& fetch) const {
  MappableFile::Slice run;
  for (uint64_t page = pages.first; page < pages.end(); ++page) {
    const MappableFile::Slice slice = slice_of(page);
    if (slice.offset == run.offset + run.size) {
      run.size += slice.size;
    } else {
      file_->fetch_index(std::exchange(run, slice), fetch);
    }
  }
  file_->fetch_index(run, fetch);
}

Status FileView::splice(uint64_t page, std::span<const Transfer> reads, Splicer& splicer,
                        PageOut out) const {
  return packed_->splice(slice_of(page), reads, splicer, out);
}

}  // namespace memx
