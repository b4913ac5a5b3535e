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
  /// The thread's way through a model, up to here.
  AccessOrder::Trail trail = {};
};

}  // namespace memx
