// Device memory for tensors that have no place in their VBAR, used round and round.
#pragma once

#include <map>

#include "gpu/device.h"
#include "gpu/feed/host_tensor.h"

namespace memx::gpu {

/// A temporary keeps its tensor until its place is needed, so it may be found again. Nothing waits
/// on the host: whoever takes a place gets the fences of the work that last used it. Not
/// thread-safe.
class Temporaries {
 public:
  struct Temporary {
    cu::Address address;
    uint64_t size;
    /// Nothing once its contents are of no use.
    std::optional<size_t> tensor;
    /// Null until some of the tensor has been sent.
    Fence arrival = {};
    /// With `arrival`, all the work that touches the place.
    std::vector<Fence> uses = {};
    /// It keeps its place while this is not 0.
    size_t holds = 0;
    Slices sent = {};
  };

  Temporaries(Device& device, size_t tensor_count) : device_(device), by_tensor_(tensor_count) {}
  Temporaries(const Temporaries&) = delete;
  /// Waits for the fences. Work on temporaries that are still held must have finished.
  ~Temporaries();

  /// The tensor's temporary, or the next place for it that nobody holds; null if there is none.
  /// Before sending the tensor to a new place, wait for its `uses`.
  Temporary* find_or_place(size_t tensor, uint64_t size);
  const Temporary* find(size_t tensor) const { return by_tensor_[tensor]; }

  /// Adds to a temporary's uses, and drops finished ones so that they do not pile up.
  static void add_use(Temporary& temporary, Fence fence);

  /// Whether the ring could and should grow for callers who want `bytes` at once.
  bool is_outgrown_by(uint64_t bytes) const { return bytes > sized_for_ && !any_held(); }
  /// Makes sure that the next `bytes` can be placed; sizes count as rounded up to
  /// kTensorAlignment. With `prefetched`, leaves room for that if the budget can spare it. Evicts
  /// VBAR pages.
  Status make_room(uint64_t bytes, bool prefetched = true);
  /// Waits for the fences, and frees all memory. Nothing is held.
  Status clear();

  uint64_t capacity() const;
  bool any_held() const;

 private:
  /// The first place from `from` on in an arena that overlaps nothing held.
  std::optional<cu::Address> free_place(size_t arena, cu::Address from, uint64_t size) const;
  std::map<cu::Address, Temporary>::const_iterator first_ending_after(cu::Address address) const;
  void forget(Temporary& temporary);
  Status add_arena(uint64_t bytes, bool prefetched);

  Device& device_;
  /// More than one only if the ring had to grow while temporaries were held.
  std::vector<DeviceBuffer> arenas_;
  uint64_t sized_for_ = 0;
  /// Where the next search starts.
  size_t arena_ = 0;
  cu::Address cursor_ = 0;
  /// Disjoint. Any part of an arena that has unfinished work on it lies in one of these.
  std::map<cu::Address, Temporary> by_address_;
  std::vector<Temporary*> by_tensor_;
};

}  // namespace memx::gpu
