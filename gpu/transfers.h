// Copies to, from and within a device.
#pragma once

#include <mutex>
#include <vector>

#include "gpu/staging.h"
#include "gpu/vram.h"

namespace memx::gpu {

/// The driver is only ever given pinned host memory. Any other kind, managed memory included, goes
/// through staging buffers by a plain memcpy, with no lock held. EINVAL: a device range runs past
/// the end of its allocation or VBAR, or lies in VBAR pages that are not pinned. Thread-safe.
class Transfers {
 public:
  Transfers(const Context& context, const HostBudget& budget, const Vram& vram);
  ~Transfers();

  /// Queues the copy. A pinned source is read when the copy runs, so at each replay of a graph. Any
  /// other has been read on return; a graph gets a pinned copy of it, until release_captured().
  Status upload(cu::Address to, Bytes from, cu::Stream stream);

  /// Queues the copy if `to` is pinned. Otherwise waits for it, or is EBUSY during a capture.
  Status download(MutableBytes to, cu::Address from, cu::Stream stream);

  /// Queues the copy. EINVAL: the ranges overlap.
  Status copy(cu::Address to, cu::Address from, size_t size, cu::Stream stream);

  /// Frees the staging buffers that no call is using.
  void trim() { staging_.trim(); }

  /// Waits for the device, and frees the sources of captured uploads. Their graphs must not run
  /// again.
  Status release_captured();

 private:
  Status upload_captured(cu::Address to, Bytes from, cu::Stream stream);

  const Context& context_;
  const HostBudget& budget_;
  const Vram& vram_;
  Staging staging_;
  std::mutex captured_mutex_;
  std::vector<PinnedBuffer> captured_;
};

}  // namespace memx::gpu
