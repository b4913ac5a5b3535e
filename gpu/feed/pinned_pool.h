// Packed pieces in pinned memory, which reach the device with no work by the processor.
#pragma once

#include <map>

#include "gpu/device.h"
#include "gpu/feed/packer.h"

namespace memx::gpu {

/// The plain bytes of one copy and launch.
struct Piece {
  size_t tensor;
  /// A multiple of kPageSize.
  uint64_t offset;
  size_t size;

  friend auto operator<=>(const Piece&, const Piece&) = default;
};

/// What came first stays: on a cyclic pass any replacement would only miss more. No queued copy may
/// read it when it is cleared or destroyed. Not thread-safe.
class PinnedPool {
 public:
  /// Memory is taken `slab_bytes` at a time, which is at least the largest piece.
  PinnedPool(Device& device, uint64_t limit_bytes, size_t slab_bytes)
      : device_(device), limit_(limit_bytes), slab_bytes_(slab_bytes), full_(limit_bytes == 0) {}

  /// Null if it is not here.
  const Packed* find(Piece piece) const;
  /// Keeps a copy, unless the limit or the host's budget refuses; the pool is then full.
  Status add(Piece piece, Packed packed);
  void clear();

  bool full() const { return full_; }
  uint64_t pinned_bytes() const { return pinned_; }

 private:
  struct Slab {
    PinnedBuffer buffer;
    size_t used = 0;
  };

  Device& device_;
  const uint64_t limit_;
  const size_t slab_bytes_;
  bool full_;
  uint64_t pinned_ = 0;
  std::vector<Slab> slabs_;
  std::map<Piece, Packed> pieces_;
};

}  // namespace memx::gpu
