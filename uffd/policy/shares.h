// How the budget is divided. Makes no system calls and reads no clock.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/units.h"

namespace memx {

/// Disks complete reads in batches, so it takes this many frames to keep one busy without a pause.
inline constexpr size_t kUsualDepth = 14;

/// The pool is compacted when its segments of copies have more unused room than this.
inline constexpr uint64_t kMostCacheGaps = 5 * kFrameSize / 2;

/// Sizes are in bytes.
struct Demands {
  /// The budget, less bookkeeping, the reserve for eviction and held or pinned pages.
  uint64_t available = 0;
  /// Threads that have faulted lately.
  size_t readers = 0;
  /// The places at which models are being read at once, and the most that there were lately.
  size_t lanes = 0;
  size_t most_lanes = 0;
  /// The frames that it takes to keep the disk busy, and the most of models that can be foreseen.
  size_t depth = kUsualDepth;
  size_t foreseen = SIZE_MAX;
  /// Starvation::frames().
  size_t ring_against_waits = 0;
  /// How many frames readers go back, beyond the one that each is in.
  size_t look_back = 0;

  /// What the models in use would take if all of them were resident.
  uint64_t models = 0;
  /// The part of `available` that models have won from owned memory by missing.
  uint64_t models_claim = 0;
  /// Heap pages that are resident, and the pool apart from its copies of model pages.
  uint64_t owned = 0;
  /// Owned memory has lately been read through the ring.
  bool owned_streams = false;

  size_t pooled_frames = 0;
  /// What a model's frame takes in the pool.
  uint64_t pooled_frame_size = 0;
  /// In plain bytes a second; 0 until measured.
  double disk_rate = 0;
  double decode_rate = 0;
  /// The share of the time in which the disk is reading.
  double disk_utilization = 1;
};

/// How much a fault brings.
struct Reach {
  /// The most pages that one fault restores, unless they are to be kept: up to a frame.
  size_t window_pages = 1;
  /// Frames that may be loaded in advance: for each reader of a heap, and for all of the models.
  size_t read_ahead = 0;

  bool whole_frames() const { return window_pages == kPagesPerFrame; }
};

struct Shares {
  /// For frames that pass through, and the buffers they are read into.
  uint64_t ring = 0;
  /// The part of the ring that read-ahead leaves to frames that have just been used.
  uint64_t behind = 0;
  Reach in_heaps = {};
  Reach in_models = {};

  bool models_fit = true;
  size_t kept_frames = 0;
  size_t pooled_frames = 0;
  uint64_t owned_limit = 0;
};

Shares divide_budget(const Demands& demands);

/// Demands::depth for a disk of that speed, in plain bytes a second, on which a frame takes at
/// least `latency` seconds. Either is 0 until measured.
size_t depth_for(double rate, double latency);

/// How many frames may be decoded at once in all. Each needs a second frame for a moment.
size_t decoders_for(uint64_t budget);

}  // namespace memx
