// For a model whose shards are capsules, or some of them.
#pragma once

#include "capsule/image.h"

namespace memx {

/// Several images, one after the other. Thread-safe once the last has been appended.
class JoinedImage final : public Image {
 public:
  explicit JoinedImage(std::string path) : path_(std::move(path)) {}

  /// `tensors` are those of `image` that are to be shown, in its order and with its offsets.
  void append(std::unique_ptr<Image> image, std::vector<Tensor> tensors);

  const std::string& path() const override { return path_; }
  const std::vector<Tensor>& tensors() const override { return tensors_; }
  uint64_t page_count() const override { return page_count_; }
  uint64_t stored_bytes() const override;
  size_t footprint() const override;
  size_t records_size() const override;
  Status locate(PageRange pages, std::vector<Piece>& pieces) const override;
  void fetch_index(PageRange pages, IndexFetch& fetch) const override;
  void limit_index(size_t bytes) const override;
  Status check_reads(std::span<const Transfer> reads, Time begun) const override;
  bool describe(Provenance& provenance) const override;

 private:
  struct Part {
    /// Those of `pages` that lie in this part, by its own numbers.
    PageRange share_of(PageRange pages) const;

    std::unique_ptr<Image> image;
    uint64_t first_page;
  };

  const std::string path_;
  std::vector<Part> parts_;
  std::vector<Tensor> tensors_;
  uint64_t page_count_ = 0;
};

}  // namespace memx
