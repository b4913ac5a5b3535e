// One GPU: its context, its memory and the copies to and from it.
#pragma once

#include <memory>

#include "gpu/context.h"
#include "gpu/pinned.h"
#include "gpu/stream.h"
#include "gpu/transfers.h"
#include "gpu/vram.h"

namespace memx::gpu {

/// Thread-safe. Outlives the streams, events and buffers that are made from it.
class Device {
 public:
  /// The process has one Device for an ordinal while anybody holds it; `budget` counts only for the
  /// call that makes it. ENODEV: no driver or no such device. ENOTSUP: a forked child.
  static Result<std::shared_ptr<Device>> open(int ordinal, HostBudget budget = {});
  Device(const Device&) = delete;
  ~Device();

  const Context& context() const { return *context_; }
  Vram& vram() { return vram_; }
  Transfers& transfers() { return transfers_; }

  /// Charged to the host budget. `size` is not 0.
  Result<PinnedBuffer> allocate_pinned(size_t size);

 private:
  Device(std::unique_ptr<Context> context, HostBudget budget, uint64_t total_bytes);

  const std::unique_ptr<Context> context_;
  const HostBudget host_budget_;
  Vram vram_;
  Transfers transfers_;
};

}  // namespace memx::gpu
