// What the lower parts of the pager ask about a region, in place of whether it is a heap or a
// model. serve/heap_strategy.cpp and serve/model_strategy.cpp give the answers.
#pragma once

#include "uffd/table/frame.h"

namespace memx {

/// The two that compete for the budget.
enum class Side : uint8_t { kModels, kOwned };

class RegionKind {
 public:
  virtual Side side() const = 0;
  /// Whether the idle sweep looks at its frames, and so wants to hear of writes.
  virtual bool swept() const = 0;
  /// Whether the frame is meant to stay. One that is not keeps the copies of its pages.
  virtual bool stays(const Frame& frame) const MEMX_LOCKED = 0;
  /// For a frame with present pages. Nothing if it belongs in the ring.
  virtual std::optional<FrameQueue> queue_for(const Frame& frame) const MEMX_LOCKED = 0;
  /// A load is ending. `demanded` are the stored pages that a thread's touch has brought back.
  virtual void loaded(Frame& frame, PageMask demanded) MEMX_LOCKED = 0;

 protected:
  ~RegionKind() = default;
};

}  // namespace memx
