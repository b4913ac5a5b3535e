#include "capsule/capsule.h"

#include <algorithm>

#include "capsule/provenance.h"
#include "core/checksum.h"

namespace memx {
namespace {

Result<Catalog> read_catalog(const sys::File& file, const format::Header& header) {
  std::vector<std::byte> bytes(header.catalog_size);
  MEMX_TRY(file.read_unaligned(header.catalog_offset(), bytes));
  if (checksum(bytes) != header.catalog_checksum) {
    return fail(EIO, "{}: damaged: the catalog fails its checksum; copy or build it again",
                file.path());
  }
  Result<Catalog> catalog = Catalog::parse(bytes, header);
  MEMX_TRY(catalog.status().in(file.path()));
  return catalog;
}

}  // namespace

Result<std::unique_ptr<Capsule>> Capsule::open(const std::string& path, size_t index_cache) {
  MEMX_ASSIGN(sys::File file, sys::File::open(path, sys::File::Caching::kDirect));
  return open(std::move(file), index_cache);
}

Result<std::unique_ptr<Capsule>> Capsule::open(sys::File file, size_t index_cache) {
  MEMX_ASSIGN(const format::Header header, format::read_header(file));
  MEMX_ASSIGN(Catalog catalog, read_catalog(file, header));
  return std::unique_ptr<Capsule>(
      new Capsule(std::move(file), header, std::move(catalog), index_cache));
}

Capsule::Capsule(sys::File file, const format::Header& header, Catalog catalog, size_t index_cache)
    : file_(std::move(file)),
      header_(header),
      catalog_(std::move(catalog)),
      index_(file_, header_, index_cache) {}

size_t Capsule::footprint() const { return sizeof *this + catalog_.footprint() + index_.size(); }

Status Capsule::locate(PageRange pages, std::vector<Piece>& pieces) const {
  std::array<format::Entry, format::kBlockEntries> block;
  for (uint64_t page = pages.first; page < pages.end();) {
    const uint64_t end = std::min(pages.end(), round_up(page + 1, block.size()));
    const std::span entries = std::span(block).first(end - page);
    MEMX_TRY(index_.read(page, entries));
    for (const format::Entry& entry : entries) {
      if (entry.codec() != Codec::kZero) {
        pieces.push_back({.page = page,
                          .file = &file_,
                          .offset = entry.offset(),
                          .size = entry.size(),
                          .codec = entry.codec(),
                          .checksum = entry.checksum()});
      }
      ++page;
    }
  }
  return {};
}

// Whatever happens to the file, a page that passes its checks is the one that this header means.
bool Capsule::describe(Provenance& provenance) const {
  const Result<sys::FileStamp> stamp = file_.stamp();
  if (!stamp.ok()) return false;
  provenance.add(*stamp);
  provenance.add(header_.checksum);
  return true;
}

const Attributes& Capsule::attributes(size_t tensor) const {
  static const Attributes none;
  const auto found = catalog_.attributes.find(tensor);
  return found == catalog_.attributes.end() ? none : found->second;
}

}  // namespace memx
