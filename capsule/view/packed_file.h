#pragma once

#include <mutex>

#include "capsule/capsule.h"
#include "capsule/view/mappable_file.h"
#include "capsule/view/splicer.h"

namespace memx {

/// One of the files that a capsule was built from. Thread-safe.
class PackedFile final : public MappableFile {
 public:
  /// `file` is one of the capsule's files().
  PackedFile(std::shared_ptr<const Capsule> capsule, const StoredFile& file);

  /// Small reads are served from the latest block, as a header is parsed.
  const Contents& contents() const override { return contents_; }
  /// The first call reads the header.
  const std::vector<Tensor>& tensors() const override;
  double stored_share() const override;
  size_t records_size() const override;
  /// The pieces are whole stored pages, of which only splice() can make the page.
  Status locate(Slice slice, uint64_t page, std::vector<Piece>& pieces) const override;
  void fetch_index(Slice slice, IndexFetch& fetch) const override;
  void limit_index(size_t bytes) const override { capsule_->limit_index(bytes); }
  bool describe(Provenance& provenance) const override;

  /// Writes the page that shows the slice. `reads` have brought its pieces.
  Status splice(Slice slice, std::span<const Transfer> reads, Splicer& splicer, PageOut out) const;

 private:
  /// Calls `visit(start, size)` for each run of the capsule's decoded bytes that the slice has.
  template <class Visit>
  Status for_each_run(Slice slice, const Visit& visit) const;
  Status read(uint64_t offset, MutableBytes out) const;

  const std::shared_ptr<const Capsule> capsule_;
  const StoredFile& file_;
  /// For each segment, where it ends in the file.
  std::vector<uint64_t> ends_;
  const Contents stored_;
  const Contents contents_;

  mutable std::once_flag tensors_found_;
  mutable std::vector<Tensor> tensors_;

  /// Guards the two below.
  mutable std::mutex block_mutex_;
  mutable uint64_t block_offset_ = 0;
  mutable std::vector<std::byte> block_;
};

}  // namespace memx
