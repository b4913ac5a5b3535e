// A model's own files, served as they are.
#pragma once

#include "capsule/layout.h"
#include "capsule/source/plain_file.h"

namespace memx {

/// Keeps the files that have tensors open, for direct I/O. Thread-safe.
class PlainImage final : public Image {
 public:
  /// Takes the source's tensors, and leaves the rest.
  static Result<std::unique_ptr<PlainImage>> open(Source& source);

  const std::string& path() const override { return path_; }
  const std::vector<Tensor>& tensors() const override { return layout_.tensors; }
  uint64_t page_count() const override { return layout_.page_count; }
  uint64_t stored_bytes() const override { return stored_bytes_; }
  size_t footprint() const override;
  size_t records_size() const override { return records_size_; }
  Status locate(PageRange pages, std::vector<Piece>& pieces) const override;
  Status check_reads(std::span<const Transfer> reads, Time begun) const override;
  bool describe(Provenance& provenance) const override;

  /// By its position in the source. Null for a file without tensors.
  const PlainFile* file(size_t position) const { return files_[position].get(); }
  /// Reads a range of that file, with the same checks as pages get.
  Status read(size_t position, uint64_t offset, MutableBytes out) const;

 private:
  struct Shard {
    PlainFile* file = nullptr;
    /// Its acceptances() when all files were last found to have what was read of them.
    mutable std::atomic<uint64_t> confirmed = 0;
  };

  PlainImage(std::string path, Layout layout);
  Status check_others(const Shard& shard) const;

  const std::string path_;
  const Layout layout_;
  uint64_t stored_bytes_ = 0;
  std::atomic<size_t> records_size_ = 0;
  std::vector<std::unique_ptr<PlainFile>> files_;
  std::map<const sys::File*, Shard> shards_;
};

}  // namespace memx
