// A model's own files, served as they are.
#pragma once

#include "capsule/layout.h"
#include "capsule/source/source.h"

namespace memx {

/// Keeps the files that have tensors open, for direct I/O. Immutable.
class PlainImage final : public Image {
 public:
  /// Takes the source's tensors, and leaves the rest.
  static Result<std::unique_ptr<PlainImage>> open(Source& source);

  const std::string& path() const override { return path_; }
  const std::vector<Tensor>& tensors() const override { return layout_.tensors; }
  uint64_t page_count() const override { return layout_.page_count; }
  uint64_t stored_bytes() const override { return stored_bytes_; }
  size_t footprint() const override;
  Status locate(PageRange pages, std::vector<Piece>& pieces) const override;
  bool can_locate_at_once(PageRange) const override { return true; }
  Status check_files_of(PageRange pages) const override;

  /// By its position in the source. Null for a file without tensors.
  const sys::File* file(size_t position) const { return shards_[position].file.get(); }

 private:
  struct Shard {
    std::unique_ptr<sys::File> file;
    sys::FileStamp stamp;
    /// From the first page with bytes of it to the last.
    PageRange pages;
  };

  PlainImage(std::string path, std::vector<Shard> shards, Layout layout);

  const std::string path_;
  std::vector<Shard> shards_;
  const Layout layout_;
  uint64_t stored_bytes_ = 0;
};

}  // namespace memx
