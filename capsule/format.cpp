#include "capsule/format.h"

#include <algorithm>

#include "core/checksum.h"

namespace memx::format {
namespace {

Status check_version(const Header& header) {
  if (header.version == kVersion) return {};
  if (header.version < kVersion) return fail(EINVAL, "there is no capsule format version 0");
  return fail(EINVAL, "capsule format version {} is newer than this memx reads ({}); upgrade memx",
              header.version, kVersion);
}

// Each term is bounded before any are added, so that the sum cannot wrap.
bool sizes_add_up(const Header& header) {
  return header.page_size == kPageSize &&
         std::max({header.file_size, header.image_pages, header.extra_pages, header.data_size,
                   header.catalog_size}) <= kMaxFileSize &&
         header.image_data_size <= header.data_size &&
         header.index_offset() + index_size(header.total_pages()) == header.file_size;
}

Status check_header(const Header& header, uint64_t file_size) {
  // A later version may have a header of another size, so nothing else is looked at before this.
  if (file_size >= offsetof(Header, page_size)) MEMX_TRY(check_version(header));
  if (file_size < sizeof header) {
    return fail(EIO, "truncated: its {} bytes end inside the header; copy it again", file_size);
  }
  if (header.checksum != header.expected_checksum()) {
    return fail(EIO, "damaged: the header fails its checksum; copy or build it again");
  }
  if (!sizes_add_up(header)) return fail(EINVAL, "the sizes in the header are inconsistent");
  if (header.catalog_size > kMaxCatalogSize) return fail(EINVAL, "the catalog is too large");
  if (file_size < header.file_size) {
    return fail(EIO, "truncated: expected {} bytes, found {}; copy it again", header.file_size,
                file_size);
  }
  if (file_size > header.file_size) {
    return fail(EINVAL, "bytes were appended: expected {} bytes, found {}; copy it again",
                header.file_size, file_size);
  }
  for (size_t number = 0; number < header.codecs.size() * 8; ++number) {
    const auto codec = static_cast<Codec>(number);
    if (header.uses(codec) && codec_name(codec) == nullptr) {
      return fail(EINVAL, "uses codec {}, which is newer than this memx; upgrade memx", number);
    }
  }
  return {};
}

}  // namespace

bool Header::uses(Codec codec) const {
  const auto number = static_cast<uint8_t>(codec);
  return (codecs[number / 8] >> number % 8 & 1) != 0;
}

void Header::note_use(Codec codec) {
  const auto number = static_cast<uint8_t>(codec);
  codecs[number / 8] |= static_cast<uint8_t>(1 << number % 8);
}

uint64_t Header::expected_checksum() const {
  return memx::checksum(bytes_of(*this).first(offsetof(Header, checksum)));
}

bool Entry::fits(const Header& header) const {
  if (!header.uses(codec())) return false;
  if (codec() == Codec::kZero) return place_ == 0 && checksum() == 0;
  return size() > 0 && size() <= kPageSize && offset() >= sizeof(Header) &&
         offset() + size() <= header.catalog_offset();
}

uint64_t block_checksum(const Header& header, uint64_t block, Bytes entries) {
  return checksum(entries, header.identity + block);
}

Result<bool> has_magic(const sys::File& file) {
  MEMX_ASSIGN(const uint64_t size, file.size());
  if (size == 0) return fail(EIO, "{}: the file is empty; copy or download it again", file.path());
  auto start = kMagic;
  MEMX_TRY(file.read_unaligned(0, writable_bytes_of(start).first(std::min(size, start.size()))));
  return start == kMagic;
}

Result<Header> read_header(const sys::File& file) {
  MEMX_ASSIGN(const bool is_capsule, has_magic(file));
  if (!is_capsule) {
    return fail(EINVAL, "{}: not a capsule; `memx-capsule build` makes one from a model",
                file.path());
  }
  MEMX_ASSIGN(const uint64_t size, file.size());
  Header header;
  MEMX_TRY(file.read_unaligned(0, writable_bytes_of(header).first(std::min(size, sizeof header))));
  MEMX_TRY(check_header(header, size).in(file.path()));
  return header;
}

}  // namespace memx::format
