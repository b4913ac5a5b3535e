#pragma once

#include "capsule/image.h"

namespace memx::tool {

/// An image of any size made of another's pages: frames from all over it if that is larger, and its
/// pages over and over if it is smaller. Immutable.
class ScaleModel final : public Image {
 public:
  /// `original` has pages, and outlives this. A `dtype` stands in for those of its tensors.
  ScaleModel(const Image& original, uint64_t frames, std::string_view dtype = {});

  const std::string& path() const override { return original_.path(); }
  const std::vector<Tensor>& tensors() const override { return tensors_; }
  uint64_t page_count() const override { return frames_ * kPagesPerFrame; }
  uint64_t stored_bytes() const override {
    return original_.stored_bytes() / original_.page_count() * page_count();
  }
  size_t footprint() const override;
  Status locate(PageRange pages, std::vector<Piece>& pieces) const override;
  void fetch_index(PageRange pages, IndexFetch& fetch) const override;

 private:
  /// The original's pages for the first of `pages`, and for as many more as follow it there.
  PageRange original_run(PageRange pages) const;

  const Image& original_;
  const uint64_t frames_;
  /// One for each frame. Their dtypes tell the pager how to encode plain pages for its pool.
  std::vector<Tensor> tensors_;
};

}  // namespace memx::tool
