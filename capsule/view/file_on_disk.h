#pragma once

#include "capsule/source/plain_file.h"
#include "capsule/view/mappable_file.h"

namespace memx {

/// Read with direct I/O, and with PlainFile's checks that it stays one version. Thread-safe.
class FileOnDisk final : public MappableFile {
 public:
  /// `file` is needed only during the call.
  static Result<std::unique_ptr<FileOnDisk>> open(const SourceFile& file,
                                                  std::vector<Tensor> tensors);

  const Contents& contents() const override { return contents_; }
  const std::vector<Tensor>& tensors() const override { return tensors_; }
  size_t records_size() const override { return records_size_; }
  Status locate(Slice slice, uint64_t page, std::vector<Piece>& pieces) const override;
  Status check_reads(std::span<const Transfer> reads, Image::Time begun) const override;
  bool describe(Provenance& provenance) const override;

 private:
  explicit FileOnDisk(std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {}

  const std::vector<Tensor> tensors_;
  std::atomic<size_t> records_size_ = 0;
  std::unique_ptr<PlainFile> file_;
  Contents contents_;
};

}  // namespace memx
