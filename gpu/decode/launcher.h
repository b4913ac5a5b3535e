// The decode kernel, loaded on a device.
#pragma once

#include "gpu/device.h"

namespace memx::gpu::decode {

/// Thread-safe. No launch may be unfinished when it is destroyed.
class Launcher {
 public:
  /// ENOTSUP, with the reason: this build has no kernel, or the driver or the card refuses it.
  static Result<std::unique_ptr<Launcher>> load(Device& device);
  Launcher(const Launcher&) = delete;
  ~Launcher();

  /// Queues the decoding of a batch, which is in device memory, to `out_size` bytes at `out`. Both
  /// are aligned to kAlignment. A page that is not valid ends all work in the context.
  Status launch(cu::Address batch, size_t batch_size, cu::Address out, size_t out_size,
                cu::Stream stream) const;

  /// EIO once that has happened. Does not call the driver.
  Status check() const;

 private:
  Launcher(const Context& context, PinnedBuffer report);
  volatile uint32_t* refused() const { return reinterpret_cast<uint32_t*>(report_.data()); }

  const Context& context_;
  /// In host memory, which can still be read after the context has failed.
  PinnedBuffer report_;
  cu::Module module_ = nullptr;
  cu::Function function_ = nullptr;
};

}  // namespace memx::gpu::decode
