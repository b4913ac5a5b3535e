#include "uffd/policy/shares.h"

#include <algorithm>

#include "core/units.h"

namespace memx {
namespace {

// Disks complete reads in batches, so it takes a long queue to keep one busy without a pause.
constexpr size_t kDeepestReadAhead = 14;
// A reader's last frames stay for it to finish with.
constexpr uint64_t kFramesBehind = 2 * kFrameSize;
// A frame and a buffer.
constexpr uint64_t kLoadSize = 2 * kFrameSize;
constexpr uint64_t kLeastForFrames = kLoadSize + kFrameSize;
// A layer goes back to frames that it has left, for its small tensors above all: a quarter stays.
constexpr uint64_t kFullShare = (kDeepestReadAhead * 4 / 3 + 1) * kFrameSize;

// A quarter of the budget at most. A small budget keeps too little of a model to matter, so there
// one reader's full share comes first, and whole frames for all readers are worth up to half.
uint64_t ring_size(uint64_t available, size_t readers) {
  const uint64_t for_one = std::min(kFullShare, available / 4 * 3);
  const uint64_t for_frames = std::min(readers * kLeastForFrames, available / 2);
  return std::min(readers * kFullShare, std::max({available / 4, for_one, for_frames}));
}

// Each byte in the pool saves a read and costs resident bytes that must then be decoded. A pass is
// shortest when the disk and the decoders take equally long.
size_t balanced_pool(const Demands& demands, uint64_t room) {
  const double ratio = static_cast<double>(kFrameSize) /
                       static_cast<double>(std::max<uint64_t>(demands.pooled_frame_size, 1));
  if (demands.disk_rate <= 0 || demands.decode_rate <= demands.disk_rate || ratio < 1.1) return 0;
  const auto missing = static_cast<double>(left_after(demands.models, room));
  const double disk_per_pooled = demands.disk_rate / (demands.decode_rate - demands.disk_rate);
  const double plain = std::min(missing / (disk_per_pooled + 1 - 1 / ratio),
                                static_cast<double>(left_after(room, kFrameSize)) * ratio);
  return static_cast<size_t>(plain / kFrameSize);
}

// The rates are noisy, and every frame that enters or leaves the pool costs a read. So the pool
// stays as it is unless it is far from the balance.
size_t frames_to_pool(const Demands& demands, uint64_t room) {
  const size_t present = demands.pooled_frames;
  size_t balanced = balanced_pool(demands, room);
  // A disk that keeps up with the application is hidden already, and a pool would only add misses.
  if (demands.disk_utilization < 0.75) balanced = std::min(balanced, present);
  const uint64_t slack = left_after(demands.models, room) / kFrameSize / 4;
  const size_t most =
      left_after(room, kFrameSize) / std::max<uint64_t>(demands.pooled_frame_size, 1);
  return std::min(std::clamp<uint64_t>(present, left_after(balanced, std::min(slack, balanced / 4)),
                                       balanced + slack),
                  most);
}

}  // namespace

size_t decoders_for(uint64_t budget) { return 1 + (budget + 64 * kMiB) / (128 * kMiB); }

Shares divide_budget(const Demands& demands) {
  const size_t readers = std::max<size_t>(demands.readers, 1);
  uint64_t ring = ring_size(demands.available, readers);
  const bool models_fit = demands.models + demands.owned + kLoadSize <= demands.available;
  const bool streaming = demands.owned_streams || (demands.models > 0 && !models_fit);

  if (streaming && !demands.owned_streams) {
    // Each frame of the ring is one more to be read on every pass, which matters when few are.
    const uint64_t missing = left_after(demands.models + demands.owned, demands.available);
    const size_t parts = readers + (readers > 1 ? 2 : 1);
    ring = std::min(ring, std::max(parts * kLeastForFrames, missing / 4));
  }

  Shares shares;
  shares.ring = streaming ? ring : std::min(kLoadSize, demands.available);
  // While everything fits, loads use the memory that is still free.
  const uint64_t free = left_after(demands.available, demands.models + demands.owned);
  const uint64_t each = std::max(ring, streaming ? 0 : free) / readers;
  if (each >= kLeastForFrames) {
    shares.behind = std::min(std::max(readers * kFramesBehind, ring / 4), shares.ring / 2);
    shares.window_pages = kPagesPerFrame;
    // The threads of one computation mostly want the same frames. Those that do not, find no room.
    const uint64_t ahead = (each - std::max(kFramesBehind, each / 4)) * (readers > 1 ? 3 : 2) / 2;
    shares.read_ahead = std::min<size_t>(ahead / kFrameSize, kDeepestReadAhead);
  } else {
    // Two windows behind and a load make four; the other half absorbs those who fault twice.
    shares.window_pages = std::max<size_t>(each / 8 / kPageSize, 1);
  }

  const uint64_t settled = demands.available - shares.ring;
  const uint64_t claim = std::min({demands.models_claim, demands.models, settled / 4 * 3});
  shares.owned_limit = settled - claim;
  const uint64_t for_models = std::max(claim, left_after(settled, demands.owned));
  shares.pooled_frames = frames_to_pool(demands, for_models);
  const uint64_t in_pool =
      std::min(demands.pooled_frames, shares.pooled_frames) * demands.pooled_frame_size;
  shares.kept_frames = left_after(for_models, in_pool) / kFrameSize;
  return shares;
}

}  // namespace memx
