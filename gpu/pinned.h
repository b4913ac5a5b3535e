// Page-locked host memory, which a device reads and writes directly.
#pragma once

#include <functional>

#include "core/units.h"
#include "gpu/context.h"

namespace memx::gpu {

/// Whom pinned memory is charged to; by default nobody. The functions are thread-safe.
struct HostBudget {
  std::function<Status(uint64_t bytes)> charge = [](uint64_t) { return Status(); };
  std::function<void(uint64_t bytes)> refund = [](uint64_t) {};
  /// Gives cached host memory back to the system, before a last try.
  std::function<void()> empty_caches = [] {};
};

/// Usable by every device. Moves. No queued work may use it when it is destroyed.
class PinnedBuffer {
 public:
  /// `size` is not 0, and `budget` outlives the buffer. ENOMEM: the budget or the driver refuses.
  static Result<PinnedBuffer> allocate(const Context& context, const HostBudget& budget,
                                       size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_.get_deleter().size; }
  MutableBytes bytes() const { return {data(), size()}; }

 private:
  struct Free {
    const Context* context;
    const HostBudget* budget;
    size_t size;
    void operator()(std::byte* data) const;
  };
  PinnedBuffer(std::byte* data, Free free) : data_(data, free) {}

  std::unique_ptr<std::byte, Free> data_;
};

}  // namespace memx::gpu
