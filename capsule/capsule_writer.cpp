#include "capsule/capsule_writer.h"

#include <algorithm>
#include <cstring>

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

Status CapsuleWriter::Stream::read(uint64_t offset, MutableBytes out) const {
  const size_t in_file = std::min<uint64_t>(out.size(), left_after(flushed_, offset));
  if (in_file < out.size()) {
    std::copy_n(&buffer_[offset + in_file - flushed_], out.size() - in_file, &out[in_file]);
  }
  return file_.file().read(offset, out.first(in_file));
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
  MEMX_CHECK(!complete_);
  format::Entry entry(0, 0, 0, Codec::kZero);
  if (page.codec != Codec::kZero) {
    entry = {header_.catalog_offset(), static_cast<uint32_t>(page.bytes.size()),
             page_checksum(page.bytes), page.codec};
    MEMX_ASSIGN(entry, store_once(entry, page.bytes));
  }
  header_.identity = checksum(bytes_of(entry), header_.identity);
  header_.note_use(page.codec);
  return entries_.append(bytes_of(entry));
}

// Returns `entry`, or that of the earlier page with the same bytes.
Result<format::Entry> CapsuleWriter::store_once(const format::Entry& entry, Bytes bytes) {
  if (const format::Entry* earlier = duplicates_ ? duplicates_->find_or_add(entry) : nullptr) {
    // Equal checksums are only a hint.
    std::array<std::byte, kPageSize> stored;
    MEMX_TRY(output_.read(earlier->offset(), std::span(stored).first(bytes.size())));
    if (std::memcmp(stored.data(), bytes.data(), bytes.size()) == 0) {
      ++duplicate_pages_;
      return *earlier;
    }
  }
  header_.data_size += bytes.size();
  MEMX_TRY(output_.append(bytes));
  return entry;
}

void CapsuleWriter::add_tensor(Tensor tensor, Attributes attributes) {
  if (!attributes.empty()) catalog_.attributes[catalog_.tensors.size()] = std::move(attributes);
  catalog_.tensors.push_back(std::move(tensor));
}

void CapsuleWriter::add_file(StoredFile file) { catalog_.files.push_back(std::move(file)); }

Status CapsuleWriter::write_catalog() {
  const std::string& path = output_.pending().file().path();
  MEMX_TRY(catalog_.check(header_).in(path));
  const std::vector<std::byte> bytes = std::exchange(catalog_, {}).serialize();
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

Status CapsuleWriter::complete() {
  if (!failure_.ok() || std::exchange(complete_, true)) return failure_;
  duplicates_.reset();
  failure_ = write_catalog();
  if (failure_.ok()) failure_ = write_index();
  header_.checksum = header_.expected_checksum();
  if (failure_.ok()) failure_ = output_.pending().write(0, bytes_of(header_));
  return failure_;
}

Result<sys::File> CapsuleWriter::read_back() {
  MEMX_TRY(complete());
  Result<sys::File> file = output_.pending().read_back();
  // A sync that has failed would succeed the second time, without the data.
  failure_ = file.status();
  return file;
}

Result<uint64_t> CapsuleWriter::finish() {
  MEMX_TRY(complete());
  failure_ = fail(EINVAL, "{}: the writer has finished", output_.pending().file().path());
  MEMX_TRY(output_.pending().publish());
  return header_.file_size;
}

}  // namespace memx
