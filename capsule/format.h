// The fixed-size records of a capsule. docs/capsule-format.md specifies them.
#pragma once

#include <array>
#include <bit>

#include "core/codec/codec.h"
#include "core/sys/file.h"

namespace memx::format {

static_assert(std::endian::native == std::endian::little, "records are copied as they lie");

inline constexpr std::array<char, 8> kMagic = {'\x89', 'M', 'E', 'M', 'X', '\r', '\n', '\x1a'};
inline constexpr uint32_t kVersion = 1;
/// Index entries have 48 bits for an offset.
inline constexpr uint64_t kMaxFileSize = uint64_t{1} << 48;
/// The catalog is read whole. This is room for about three million tensors.
inline constexpr uint64_t kMaxCatalogSize = 256 * kMiB;

/// file_size == sizeof(Header) + data_size + catalog_size + index_size(total_pages())
struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t page_size = kPageSize;
  uint64_t file_size = 0;
  uint64_t image_pages = 0;
  /// Pages after the image, with the bytes of the source files that belong to no tensor.
  uint64_t extra_pages = 0;
  uint64_t data_size = 0;
  /// The part of data_size that the image's pages take.
  uint64_t image_data_size = 0;
  uint64_t catalog_size = 0;
  uint64_t catalog_checksum = 0;
  /// Seeds the index's checksums. The index is read late, and must not pass for this capsule's if
  /// another has been copied over the file by then.
  uint64_t identity = 0;
  /// A bit for each codec in use, so that a missing decoder shows at open and not at a fault.
  std::array<uint8_t, 32> codecs = {};
  uint64_t checksum = 0;

  uint64_t total_pages() const { return image_pages + extra_pages; }
  uint64_t catalog_offset() const { return sizeof(Header) + data_size; }
  uint64_t index_offset() const { return catalog_offset() + catalog_size; }
  bool uses(Codec codec) const;
  void note_use(Codec codec);
  /// What `checksum` must be.
  uint64_t expected_checksum() const;
};
static_assert(sizeof(Header) == 120, "changing this needs a new format version");

/// Where one page is stored. All zeros but the codec for a zero page.
class Entry {
 public:
  Entry() = default;
  Entry(uint64_t offset, uint32_t size, uint64_t checksum, Codec codec)
      : place_(offset | uint64_t{size} << 48),
        content_(checksum | uint64_t{static_cast<uint8_t>(codec)} << 56) {}

  uint64_t offset() const { return place_ % kMaxFileSize; }
  uint32_t size() const { return static_cast<uint32_t>(place_ >> 48); }
  uint64_t checksum() const { return content_ << 8 >> 8; }
  Codec codec() const { return static_cast<Codec>(content_ >> 56); }

  /// Whether the entry makes sense in a capsule with that header.
  bool fits(const Header& header) const;

 private:
  uint64_t place_ = 0;
  uint64_t content_ = 0;
};
static_assert(sizeof(Entry) == 16, "changing this needs a new format version");

/// A block of the index is its entries, then their checksum. Only the last block has fewer.
inline constexpr size_t kBlockEntries = 128;
inline constexpr size_t kBlockSize = kBlockEntries * sizeof(Entry) + sizeof(uint64_t);

constexpr uint64_t index_size(uint64_t pages) {
  return pages * sizeof(Entry) + divide_up(pages, kBlockEntries) * sizeof(uint64_t);
}

uint64_t block_checksum(const Header& header, uint64_t block, Bytes entries);

/// Whether the file begins as a capsule does, as far as it goes. EIO if it is empty.
Result<bool> has_magic(const sys::File& file);

/// A header whose checksum is right and whose sizes add up to the file's.
Result<Header> read_header(const sys::File& file);

template <class T>
Bytes bytes_of(const T& record) {
  return std::as_bytes(std::span(&record, 1));
}

template <class T>
MutableBytes writable_bytes_of(T& record) {
  return std::as_writable_bytes(std::span(&record, 1));
}

}  // namespace memx::format
