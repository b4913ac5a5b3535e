// The part of the budget for the frames that are multiplied, and the forms that they take in it.
#pragma once

#include "uffd/policy/shares.h"

namespace memx {

/// What frames take in the pool, in bytes. Until measured, those of BF16 weights.
struct Forms {
  uint64_t packed_size = kFrameSize / 400 * 301;
  uint64_t dense_size = kFrameSize / 3 * 2;
  /// Plain bytes a second that one core decodes from the dense form; 0 until measured.
  double dense_rate = 0;
};

struct ProductDemands {
  /// The frames that the models in use multiply, or are expected to.
  size_t frames = 0;
  Forms forms = {};
  size_t cores = 1;
  /// The threads that have lately used buffers at the same time.
  size_t lanes = 1;
  /// The most frames that can be foreseen at once, if a choice of matrices limits that.
  size_t foreseeable = SIZE_MAX;
  /// The answer of the time before, which stands unless it is clearly wrong.
  bool disk_was_slow = false;
};

/// Frames that have no place in the pool are read for each use, and multiplied in their buffers.
struct ProductShares {
  /// What those in use need of the budget, buffers included.
  uint64_t bytes = 0;
  /// The most frames in the pool.
  size_t places = 0;
  /// The parts of the frames in use that have a place, and that are to be dense: 0 to 1.
  double placed = 1;
  double dense = 0;
  /// Reads that may be under way or wait for their use.
  size_t buffers = 0;
  /// Decoding a dense frame takes less time than reading what that form saves.
  bool disk_is_slow = false;
};

/// `others` has everything else that wants memory. Makes no system calls and reads no clock.
ProductShares share_out_for_products(const ProductDemands& products, const Demands& others);

/// divide_budget() for what the products leave.
Shares divide_rest(Demands others, const ProductShares& products);

}  // namespace memx
