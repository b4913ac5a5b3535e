// Turns a piece of a tensor into the bytes that cross the bus.
#pragma once

#include <atomic>
#include <vector>

#include "gpu/decode/batch.h"
#include "gpu/feed/host_tensor.h"

namespace memx::gpu {

struct Packed {
  Bytes bytes;
  /// A batch for the kernel; otherwise the plain bytes, which are copied straight to their place.
  bool encoded = false;
};

/// Thread-safe, also for threads that pack the same page, each into a room of its own.
class Packer {
 public:
  enum class Form {
    /// For a device that has no kernel.
    kPlain,
    /// Pages that the kernel can decode stay encoded, and the others are sent plain.
    kAsStored,
    /// Those others are encoded too, which pays if the result is sent many times.
    kSmallest,
  };

  /// `sources` outlive it.
  explicit Packer(std::span<const HostTensor> sources);

  /// Packs `size` bytes of a tensor from `offset`, a multiple of kPageSize, into `room`, which has
  /// batch_bound() of their pages. EIO: a page is damaged; the kernel never gets to see one.
  Result<Packed> pack(size_t tensor, uint64_t offset, size_t size, Form form, MutableBytes room);

 private:
  std::span<const HostTensor> sources_;
  /// For each page of each tensor: whether its stored form is known to be a valid encoding.
  /// Relaxed: a flag publishes no data, and a thread that misses it only checks the page again.
  std::vector<std::vector<std::atomic<bool>>> proven_;
};

}  // namespace memx::gpu
