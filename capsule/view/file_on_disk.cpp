#include "capsule/view/file_on_disk.h"

#include "capsule/provenance.h"

namespace memx {

Result<std::unique_ptr<FileOnDisk>> FileOnDisk::open(const SourceFile& file,
                                                     std::vector<Tensor> tensors) {
  std::unique_ptr<FileOnDisk> opened(new FileOnDisk(std::move(tensors)));
  // The header is read as pages like the rest, and is recorded then.
  MEMX_ASSIGN(opened->file_, PlainFile::open(file, 0, opened->records_size_));
  opened->contents_ = {file.path, file.stamp.size,
                       [plain = opened->file_.get()](uint64_t offset, MutableBytes out) {
                         return plain->read(offset, out);
                       }};
  return opened;
}

Status FileOnDisk::locate(Slice slice, uint64_t page, std::vector<Piece>& pieces) const {
  pieces.push_back({.page = page,
                    .file = &file_->file(),
                    .offset = slice.offset,
                    .size = static_cast<uint32_t>(slice.size),
                    .checksum = std::nullopt});
  return {};
}

bool FileOnDisk::describe(Provenance& provenance) const {
  provenance.add(*file_);
  return true;
}

Status FileOnDisk::check_reads(std::span<const Transfer> reads, Image::Time begun) const {
  for (const Transfer& read : reads) {
    if (read.file == &file_->file()) MEMX_TRY(file_->check_read(read.offset, read.buffer, begun));
  }
  return {};
}

}  // namespace memx
