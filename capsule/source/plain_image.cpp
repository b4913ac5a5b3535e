#include "capsule/source/plain_image.h"

#include "capsule/provenance.h"
#include "capsule/tensor.h"
#include "core/sys/descriptor_limit.h"

namespace memx {
namespace {

// Fewer files than this are no reason to touch the process's limit.
constexpr size_t kManyFiles = 32;

}  // namespace

Result<std::unique_ptr<PlainImage>> PlainImage::open(Source& source) {
  // By file, where its first tensor starts.
  std::map<uint32_t, uint64_t> header_sizes;
  for (const Tensor& tensor : source.tensors) header_sizes.try_emplace(tensor.file, tensor.offset);

  std::unique_ptr<PlainImage> image(
      new PlainImage(source.path, Layout::of(std::move(source.tensors))));
  image->files_.resize(source.files.size());
  for (const auto& [position, header_size] : header_sizes) {
    Result<std::unique_ptr<PlainFile>> opened =
        PlainFile::open(source.files[position], header_size, image->records_size_);
    if (opened.status().code() == EMFILE) {
      return fail(EMFILE,
                  "{}: too many open files after {} shards; raise the limit (`ulimit -n`), or pack "
                  "the model into one file with `memx-capsule build`",
                  source.path, image->shards_.size());
    }
    MEMX_ASSIGN(image->files_[position], std::move(opened));
    PlainFile* plain = image->files_[position].get();
    image->shards_[&plain->file()].file = plain;
    if (image->shards_.size() >= kManyFiles) sys::keep_descriptors_spare(plain->file().fd());
  }
  return image;
}

PlainImage::PlainImage(std::string path, Layout layout)
    : path_(std::move(path)), layout_(std::move(layout)) {
  for (const Extent& extent : layout_.extents) stored_bytes_ += extent.size;
}

size_t PlainImage::footprint() const {
  constexpr size_t kNodeSize = 80;
  size_t total = sizeof *this + footprint_of(tensors()) + records_size_ +
                 layout_.extents.capacity() * sizeof(Extent) + files_.capacity() * sizeof(void*);
  for (const auto& [open, shard] : shards_) {
    total += kNodeSize + sizeof(PlainFile) + open->path().capacity();
  }
  return total;
}

Status PlainImage::locate(PageRange pages, std::vector<Piece>& pieces) const {
  MEMX_CHECK(pages.end() <= page_count());
  for (const Extent& whole : layout_.touching(pages)) {
    const Extent extent = whole.within(pages);
    const PageRange touched = PageRange::covering(extent.offset, extent.size);
    for (uint64_t page = touched.first; page < touched.end(); ++page) {
      const Extent part = extent.within({page, 1});
      pieces.push_back({.page = page,
                        .file = &file(part.file)->file(),
                        .offset = part.file_offset,
                        .size = static_cast<uint32_t>(part.size),
                        .at = static_cast<uint32_t>(part.offset % kPageSize),
                        .checksum = std::nullopt});
    }
  }
  return {};
}

Status PlainImage::check_reads(std::span<const Transfer> reads, Time begun) const {
  for (const Transfer& read : reads) {
    const auto found = shards_.find(read.file);
    if (found == shards_.end()) continue;
    MEMX_TRY(found->second.file->check_read(read.offset, read.buffer, begun));
    MEMX_TRY(check_others(found->second));
  }
  return {};
}

bool PlainImage::describe(Provenance& provenance) const {
  // By their order among the files with tensors, since a folder's other files make no difference.
  std::vector<uint64_t> numbers;
  uint64_t count = 0;
  for (const std::unique_ptr<PlainFile>& plain : files_) {
    numbers.push_back(count);
    if (!plain) continue;
    provenance.add(*plain);
    ++count;
  }
  for (const Extent& extent : layout_.extents) {
    for (const uint64_t number :
         {numbers[extent.file], extent.file_offset, extent.size, extent.offset}) {
      provenance.add(number);
    }
  }
  return true;
}

Status PlainImage::read(size_t position, uint64_t offset, MutableBytes out) const {
  MEMX_TRY(files_[position]->read(offset, out));
  return check_others(shards_.at(&files_[position]->file()));
}

// A shard with new times may have new bytes where none were read. Those belong with what the other
// shards hold now, which must then be what the process has seen of them.
Status PlainImage::check_others(const Shard& shard) const {
  const uint64_t acceptances = shard.file->acceptances();
  if (acceptances == shard.confirmed) return {};
  for (const auto& [open, other] : shards_) MEMX_TRY(other.file->check());
  shard.confirmed = acceptances;
  return {};
}

}  // namespace memx
