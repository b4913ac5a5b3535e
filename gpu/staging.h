// Pinned buffers through which other host memory reaches the device.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "gpu/pinned.h"
#include "gpu/stream.h"

namespace memx::gpu {

/// Each call has a ring of slots to itself, so the processor fills or empties one slot while the
/// device copies another. No lock is held meanwhile. Thread-safe.
class Staging {
 public:
  static constexpr size_t kSlotSize = 512 * kKiB;
  /// For a first ring that the budget would otherwise refuse.
  static constexpr size_t kSmallSlotSize = 32 * kKiB;
  static constexpr size_t kSlotsPerRing = 8;
  static constexpr size_t kMostRings = 4;

  Staging(const Context& context, const HostBudget& budget);
  ~Staging();

  /// On return `from` has been read, and the last copies may still be queued.
  Status upload(cu::Address to, Bytes from, cu::Stream stream);
  /// Complete on return.
  Status download(MutableBytes to, cu::Address from, cu::Stream stream);

  /// Frees the idle rings, once their copies have run.
  void trim();

 private:
  class Ring;
  struct GiveBack {
    Staging* staging;
    void operator()(Ring* ring) const;
  };
  using Lease = std::unique_ptr<Ring, GiveBack>;

  Result<Lease> lease();

  const Context& context_;
  const HostBudget& budget_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::unique_ptr<Ring>> idle_;
  /// leased_ + idle_.size() <= kMostRings.
  size_t leased_ = 0;
};

}  // namespace memx::gpu
