// The order in which a forward pass goes through a file, which is seldom the order of its bytes.
#pragma once

#include "capsule/image.h"

namespace memx {

/// Read-ahead learns best on tensors that lie in layer order, as a capsule's do. So the frames of a
/// file are given *places*: a second numbering, in which each tensor's frames follow those of the
/// tensor that is used before it. A frame that is needed at two times of a pass has two places. A
/// page keeps its number within its frame.
///
/// Experts that are stacked in one tensor have no places, since they come in no order.
///
/// Immutable. Makes no system calls.
class UseOrder {
 public:
  /// That of a FileView. In any other image, or with none, each frame is its own place.
  static const UseOrder& of(const Image* image);

  UseOrder() = default;
  /// `tensors` are ascending, and do not overlap.
  UseOrder(std::span<const Tensor> tensors, uint64_t page_count);

  /// If not, the two below are empty.
  bool has_places() const { return !frames_.empty(); }
  /// In pages of places, ascending: the tensors that have a page or more.
  const std::vector<PageRange>& tensors() const { return tensors_; }
  uint64_t page_count() const { return frames_.size() * kPagesPerFrame; }

  /// These two are not for a page of an expert.
  uint64_t place_of(uint64_t page) const;
  /// The one of tensors() that has the page; no pages if there is none.
  PageRange tensor_of(uint64_t page) const;
  uint32_t frame_at(uint32_t place) const { return has_places() ? frames_[place] : place; }
  /// Whether a pass needs the frame twice or more, so that keeping it saves as many reads.
  bool is_needed_again(uint64_t frame) const { return frame < again_.size() && again_[frame]; }

  bool is_in_expert(uint64_t page) const;
  /// For a page of an expert: the frames of that, and of its matrices that the layer uses later.
  std::vector<uint32_t> rest_of_expert(uint64_t page) const;

  size_t footprint() const;

 private:
  /// A tensor with the padding after it, or the file's header.
  struct Part {
    uint64_t offset = 0;
    uint64_t size = 0;
    /// Those of its bytes and of its padding. Neighbours may share a page.
    PageRange pages;
    uint64_t first_place = 0;
    /// In a stack: how many experts it has, and the position of the stack that is used next.
    uint64_t experts = 0;
    std::optional<size_t> next_stack;
    size_t turn = 0;
  };

  void give_places(Part& part);
  const Part& part_at(uint64_t page) const;

  /// By offset.
  std::vector<Part> parts_;
  /// By place.
  std::vector<uint32_t> frames_;
  std::vector<PageRange> tensors_;
  /// By frame.
  std::vector<bool> again_;
  uint64_t last_place_ = 0;
};

}  // namespace memx
