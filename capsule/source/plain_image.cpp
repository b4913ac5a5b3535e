#include "capsule/source/plain_image.h"

#include "capsule/tensor.h"
#include "core/sys/descriptor_limit.h"

namespace memx {
namespace {

// Fewer files than this are no reason to touch the process's limit.
constexpr size_t kManyFiles = 32;

}  // namespace

Result<std::unique_ptr<PlainImage>> PlainImage::open(Source& source) {
  std::vector<Shard> shards(source.files.size());
  size_t opened = 0;
  for (const Tensor& tensor : source.tensors) {
    if (shards[tensor.file].file) continue;
    const SourceFile& wanted = source.files[tensor.file];
    Result<sys::File> file = wanted.open(sys::File::Caching::kDirect);
    if (file.status().code() == EMFILE) {
      return fail(EMFILE,
                  "{}: too many open files after {} shards; raise the limit (`ulimit -n`), or pack "
                  "the model into one file with `memx-capsule build`",
                  source.path, opened);
    }
    MEMX_TRY(file.status());
    if (++opened >= kManyFiles) sys::keep_descriptors_spare(file->fd());
    shards[tensor.file] = {std::make_unique<sys::File>(*std::move(file)), wanted.stamp, {}};
  }
  return std::unique_ptr<PlainImage>(
      new PlainImage(source.path, std::move(shards), Layout::of(std::move(source.tensors))));
}

PlainImage::PlainImage(std::string path, std::vector<Shard> shards, Layout layout)
    : path_(std::move(path)), shards_(std::move(shards)), layout_(std::move(layout)) {
  for (const Extent& extent : layout_.extents) {
    stored_bytes_ += extent.size;
    PageRange& pages = shards_[extent.file].pages;
    if (pages.count == 0) pages.first = extent.offset / kPageSize;
    pages.count = divide_up(extent.end(), kPageSize) - pages.first;
  }
}

size_t PlainImage::footprint() const {
  size_t total = sizeof *this + footprint_of(tensors()) +
                 layout_.extents.capacity() * sizeof(Extent) + shards_.capacity() * sizeof(Shard);
  for (const Shard& shard : shards_) {
    if (shard.file) total += sizeof(sys::File) + shard.file->path().capacity();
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
                        .file = file(part.file),
                        .offset = part.file_offset,
                        .size = static_cast<uint32_t>(part.size),
                        .at = static_cast<uint32_t>(part.offset % kPageSize),
                        .checksum = std::nullopt});
    }
  }
  return {};
}

// A write sets the time before it changes any byte. Renaming or deleting the file does not.
Status PlainImage::check_files_of(PageRange pages) const {
  for (const Shard& shard : shards_) {
    if (shard.pages.first >= pages.end() || shard.pages.end() <= pages.first) continue;
    MEMX_ASSIGN(const sys::FileStamp now, shard.file->stamp());
    if (now.size == shard.stamp.size && now.modified_ns == shard.stamp.modified_ns) continue;
    return fail(EIO,
                "{}: was changed while it was open; replace a model by renaming a new file over it",
                shard.file->path());
  }
  return {};
}

}  // namespace memx
