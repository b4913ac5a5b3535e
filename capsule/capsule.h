// An open capsule.
#pragma once

#include "capsule/catalog.h"
#include "capsule/index_cache.h"

namespace memx {

/// Opening reads the header and the catalog; the index and the pages wait until they are needed.
/// Thread-safe.
class Capsule final : public Image {
 public:
  /// For tools, which read a capsule from end to end. The pager sets a size by its budget.
  static constexpr size_t kDefaultIndexCache = 4 * kMiB + 256 * kKiB;

  /// The index cache grows to `index_cache` bytes or to the index's size, whichever is less.
  /// Fails with the system's errno, with EINVAL for a foreign, newer or inconsistent file, and with
  /// EIO for a truncated or damaged one.
  static Result<std::unique_ptr<Capsule>> open(const std::string& path,
                                               size_t index_cache = kDefaultIndexCache);
  static Result<std::unique_ptr<Capsule>> open(sys::File file,
                                               size_t index_cache = kDefaultIndexCache);

  const std::string& path() const override { return file_.path(); }
  const std::vector<Tensor>& tensors() const override { return catalog_.tensors; }
  uint64_t page_count() const override { return header_.image_pages; }
  uint64_t stored_bytes() const override { return header_.image_data_size; }
  size_t footprint() const override;
  size_t records_size() const override { return index_.size(); }
  /// Also takes the extra pages, up to header().total_pages().
  Status locate(PageRange pages, std::vector<Piece>& pieces) const override;
  void fetch_index(PageRange pages, IndexFetch& fetch) const override {
    index_.fetch(pages, fetch);
  }
  void limit_index(size_t bytes) const override { index_.set_capacity(bytes); }
  bool describe(Provenance& provenance) const override;

  /// Of the tensor at that position in tensors().
  const Attributes& attributes(size_t tensor) const;
  const std::vector<StoredFile>& files() const { return catalog_.files; }
  uint64_t index_size() const { return format::index_size(header_.total_pages()); }
  uint64_t file_size() const { return header_.file_size; }
  const format::Header& header() const { return header_; }
  const sys::File& file() const { return file_; }

 private:
  Capsule(sys::File file, const format::Header& header, Catalog catalog, size_t index_cache);

  const sys::File file_;
  const format::Header header_;
  const Catalog catalog_;
  mutable IndexCache index_;
};

}  // namespace memx
