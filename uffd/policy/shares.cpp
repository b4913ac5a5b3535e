#include "uffd/policy/shares.h"

#include <algorithm>

namespace memx {
namespace {

// A frame and a buffer.
constexpr uint64_t kLoadSize = 2 * kFrameSize;
constexpr uint64_t kLeastForFrames = kLoadSize + kFrameSize;

// A layer goes back to frames that it has left, for its small tensors above all: a quarter stays.
constexpr uint64_t ring_for_depth(size_t depth) { return (depth * 4 / 3 + 1) * kFrameSize; }

// A quarter of the budget at most. A small budget keeps too little to matter, so there one reader's
// usual share comes first, and the `least` that gives all readers whole frames is worth up to half.
uint64_t largest_ring(uint64_t available, uint64_t least) {
  return std::max({available / 4, std::min(ring_for_depth(kUsualDepth), available / 4 * 3),
                   std::min(least, available / 2)});
}

// Two windows behind and a load make four; the other half absorbs those who fault twice.
Reach in_windows(uint64_t each) {
  return {.window_pages = std::max<size_t>(each / 8 / kPageSize, 1)};
}

size_t depth_in_heaps(const Demands& demands, size_t readers) {
  return std::max(demands.depth / readers, kUsualDepth);
}

size_t depth_in_models(const Demands& demands, size_t lanes) {
  return std::max(std::min(demands.depth, demands.foreseen), 2 * lanes);
}

uint64_t ring_for_heaps(const Demands& demands, size_t readers) {
  return std::min(readers * ring_for_depth(depth_in_heaps(demands, readers)),
                  largest_ring(demands.available, readers * kLeastForFrames));
}

Reach reach_in_heaps(const Demands& demands, size_t readers, uint64_t room) {
  const uint64_t each = room / readers;
  if (each < kLeastForFrames) return in_windows(each);
  // The threads of one computation mostly want the same frames. Those that do not, find no room.
  const uint64_t ahead = (each - std::max(2 * kFrameSize, each / 4)) * (readers > 1 ? 3 : 2) / 2;
  return {kPagesPerFrame, std::min<size_t>(ahead / kFrameSize, depth_in_heaps(demands, readers))};
}

// For each lane the frame that it is in and the next.
uint64_t least_for_lanes(size_t lanes) { return (2 * lanes + 1) * kFrameSize; }

// A lane's first frame is also the last of the lane before.
size_t in_use_by(const Demands& demands, size_t lanes) { return 2 * lanes - 1 + demands.look_back; }

uint64_t ring_for_models(const Demands& demands, size_t lanes) {
  const uint64_t least = least_for_lanes(lanes) + demands.look_back * kFrameSize;
  uint64_t ring =
      std::max(ring_for_depth(std::min(demands.depth, demands.foreseen)),
               (depth_in_models(demands, lanes) + in_use_by(demands, lanes)) * kFrameSize);
  // Each frame of the ring is one more to be read on every pass.
  const uint64_t missing = left_after(demands.models + demands.owned, demands.available);
  const uint64_t affordable =
      std::clamp(demands.ring_against_waits * kFrameSize, missing / 10, missing / 4);
  if (missing > 0) ring = std::min(ring, std::max(least, round_down(affordable, kFrameSize)));
  return std::min(ring, largest_ring(demands.available, least));
}

Reach reach_in_models(const Demands& demands, size_t lanes, uint64_t room, uint64_t behind) {
  if (room < least_for_lanes(lanes)) return in_windows(room / lanes);
  return {kPagesPerFrame,
          std::min<size_t>((room - behind) / kFrameSize, depth_in_models(demands, lanes))};
}

double pool_ratio(const Demands& demands) {
  return static_cast<double>(kFrameSize) /
         static_cast<double>(std::max<uint64_t>(demands.pooled_frame_size, 1));
}

// Each byte in the pool saves a read and costs resident bytes that must then be decoded. A pass is
// shortest when the disk and the decoders take equally long.
size_t balanced_pool(const Demands& demands, uint64_t room) {
  const double ratio = pool_ratio(demands);
  if (demands.disk_rate <= 0 || demands.decode_rate <= demands.disk_rate) return 0;
  const auto missing = static_cast<double>(left_after(demands.models, room));
  const double disk_per_pooled = demands.disk_rate / (demands.decode_rate - demands.disk_rate);
  const double plain = std::min(missing / (disk_per_pooled + 1 - 1 / ratio),
                                static_cast<double>(left_after(room, kFrameSize)) * ratio);
  return static_cast<size_t>(plain / kFrameSize);
}

// The rates are noisy, and every frame that enters or leaves the pool costs a read. So the pool
// stays as it is unless it is far from the balance.
size_t frames_to_pool(const Demands& demands, uint64_t room) {
  if (pool_ratio(demands) < 1.1) return 0;
  const size_t present = demands.pooled_frames;
  size_t balanced = balanced_pool(demands, room);
  // The pool has a few segments that are not full, so a small one saves only a slow disk anything.
  constexpr size_t kFewestWorthPooling = 24;
  if (balanced < kFewestWorthPooling && demands.disk_rate > demands.decode_rate / 4) balanced = 0;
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

size_t depth_for(double rate, double latency) {
  // The quickest read is much quicker than the usual one, and only half are with the disk at once.
  // A rate that is held down by the depth thus raises it.
  constexpr double kMargin = 4;
  constexpr double kDeepest = 1024;
  return static_cast<size_t>(
      std::clamp<double>(kMargin * rate * latency / kFrameSize, kUsualDepth, kDeepest));
}

Shares divide_budget(const Demands& demands) {
  const size_t readers = std::max<size_t>(demands.readers, 1);
  const size_t lanes = std::clamp<size_t>(demands.lanes, 1, readers);
  const size_t most_lanes = std::clamp(demands.most_lanes, lanes, readers);
  const uint64_t for_heaps = ring_for_heaps(demands, readers);
  const uint64_t ring =
      std::max(ring_for_models(demands, most_lanes), demands.owned_streams ? for_heaps : 0);

  Shares shares;
  shares.models_fit =
      demands.models == 0 || demands.models + demands.owned + kLoadSize <= demands.available;
  const bool streaming = demands.owned_streams || !shares.models_fit;
  shares.ring = streaming ? ring : std::min(kLoadSize, demands.available);
  // While everything fits, loads use the memory that is still free.
  const uint64_t free =
      streaming ? 0 : left_after(demands.available, demands.models + demands.owned);
  const size_t in_use = demands.owned_streams ? 2 * readers : in_use_by(demands, lanes);
  const uint64_t behind =
      std::min(std::max(in_use * kFrameSize, round_down(ring / 4, kFrameSize)), ring / 2);
  shares.behind = std::min(behind, shares.ring / 2);
  shares.in_heaps = reach_in_heaps(demands, readers, std::max(for_heaps, free));
  shares.in_models = reach_in_models(demands, lanes, std::max(ring, free), behind);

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
