#pragma once

#include "uffd/table/region.h"

namespace memx {

/// A fault, from when it is read until it has been served.
struct Miss {
  std::shared_ptr<Region> region;
  Frame* frame;
  size_t page;
  pid_t thread;
  Node node;
  Time since;

  // From RegionStrategy::follow().
  /// The pages around the fault that come with it.
  PageMask window = {};
  /// Part of a sequential scan of a heap.
  bool in_stream = false;
  /// In a model: no more than the window is likely to be used.
  bool is_look_up = false;
  /// A write to a lent frame.
  bool needs_copy = false;
  /// In a model: the thread's team, if there may be more to read ahead for it; else 0.
  uint32_t team = 0;
};

}  // namespace memx
