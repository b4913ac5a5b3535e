#include "capsule/capsule_writer.h"

#include <algorithm>

#include "core/checksum.h"

namespace memx {

using format::bytes_of;

CapsuleWriter::Stream::Stream(sys::PendingFile file, size_t buffer_size) : file_(std::move(file)) {
  buffer_.reserve(buffer_size);
}

Status CapsuleWriter::Stream::append(Bytes bytes) {
  while (!bytes.empty()) {
    const Bytes part = bytes.first(std::min(bytes.size(), buffer_.capacity() - buffer_.size()));
    buffer_.insert(buffer_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (buffer_.size() == buffer_.capacity()) MEMX_TRY(flush());
  }
  return {};
}

Status CapsuleWriter::Stream::flush() {
  MEMX_TRY(file_.write(flushed_, buffer_));
  flushed_ += buffer_.size();
  buffer_.clear();
  return {};
}

Result<CapsuleWriter> CapsuleWriter::create(const std::string& path, sys::Existing existing) {
  MEMX_ASSIGN(auto output, sys::PendingFile::create(path, existing));
  MEMX_ASSIGN(auto entries, sys::PendingFile::create(path, existing));
  CapsuleWriter writer(std::move(output), std::move(entries));
  // Holds the header's place until its sizes are known.
  MEMX_TRY(writer.output_.append(bytes_of(writer.header_)));
  return writer;
}

CapsuleWriter::CapsuleWriter(sys::PendingFile output, sys::PendingFile entries)
    : output_(std::move(output), kMiB), entries_(std::move(entries), 64 * kKiB) {}

Status CapsuleWriter::append(EncodedPage page) {
  MEMX_CHECK(header_.extra_pages == 0);
  if (failure_.ok()) failure_ = store(page);
  ++header_.image_pages;
  header_.image_data_size = header_.data_size;
  return failure_;
}

Status CapsuleWriter::append_extra(EncodedPage page) {
  if (failure_.ok()) failure_ = store(page);
  ++header_.extra_pages;
  return failure_;
}

Status CapsuleWriter::store(EncodedPage page) {
  MEMX_CHECK(page.bytes.size() <= kPageSize && codec_name(page.codec) != nullptr);
  MEMX_CHECK(page.bytes.empty() == (page.codec == Codec::kZero));
  const format::Entry entry =
      page.codec == Codec::kZero
          ? format::Entry(0, 0, 0, Codec::kZero)
          : format::Entry(header_.catalog_offset(), static_cast<uint32_t>(page.bytes.size()),
                          page_checksum(page.bytes), page.codec);
  header_.data_size += page.bytes.size();
  header_.identity = checksum(bytes_of(entry), header_.identity);
  header_.note_use(page.codec);
  MEMX_TRY(output_.append(page.bytes));
  return entries_.append(bytes_of(entry));
}

void CapsuleWriter::add_tensor(Tensor tensor, Attributes attributes) {
  if (!attributes.empty()) catalog_.attributes[catalog_.tensors.size()] = std::move(attributes);
  catalog_.tensors.push_back(std::move(tensor));
}

void CapsuleWriter::add_file(StoredFile file) { catalog_.files.push_back(std::move(file)); }

Status CapsuleWriter::write_catalog() {
  const std::string& path = output_.pending().file().path();
  MEMX_TRY(catalog_.check(header_).in(path));
  const std::vector<std::byte> bytes = catalog_.serialize();
  header_.catalog_size = bytes.size();
  header_.catalog_checksum = checksum(bytes);
  header_.file_size = header_.index_offset() + format::index_size(header_.total_pages());
  if (bytes.size() > format::kMaxCatalogSize || header_.file_size > format::kMaxFileSize) {
    return fail(EFBIG, "{}: too many tensors or bytes for one capsule", path);
  }
  return output_.append(bytes);
}

Status CapsuleWriter::write_index() {
  MEMX_TRY(entries_.flush());
  std::array<format::Entry, format::kBlockEntries> block;
  for (uint64_t page = 0; page < header_.total_pages(); page += block.size()) {
    const MutableBytes entries = std::as_writable_bytes(
        std::span(block).first(std::min(block.size(), header_.total_pages() - page)));
    MEMX_TRY(entries_.pending().file().read(page * sizeof(format::Entry), entries));
    MEMX_TRY(output_.append(entries));
    const uint64_t sum = format::block_checksum(header_, page / block.size(), entries);
    MEMX_TRY(output_.append(bytes_of(sum)));
  }
  return output_.flush();
}

Result<uint64_t> CapsuleWriter::finish() {
  MEMX_TRY(failure_);
  failure_ = fail(EINVAL, "{}: the writer has finished", output_.pending().file().path());
  MEMX_TRY(write_catalog());
  MEMX_TRY(write_index());
  header_.checksum = header_.expected_checksum();
  MEMX_TRY(output_.pending().write(0, bytes_of(header_)));
  MEMX_TRY(output_.pending().publish());
  return header_.file_size;
}

}  // namespace memx
