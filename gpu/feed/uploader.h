// Moves tensors to a device, piece by piece: one stream copies while another decodes.
#pragma once

#include <deque>
#include <mutex>

#include "gpu/decode/launcher.h"
#include "gpu/feed/pinned_pool.h"

namespace memx::gpu {

/// Enough pages to fill the largest card's multiprocessors, and to hide the cost of a launch.
inline constexpr uint64_t kLargestPiece = 8 * kMiB;

/// Work is done in the order of the calls. A call that fails leaves none queued. The threads that
/// pack a large tensor end before the call does, so its NoFork covers them. Thread-safe; calls
/// that send or pack take turns.
class Uploader {
 public:
  struct Sizes {
    /// The plain bytes of one copy and launch; a multiple of kPageSize.
    size_t piece_bytes;
    uint64_t pool_bytes;
    /// The most that the host's staging may take, unless that is less than it needs to work.
    uint64_t staging_bytes;
  };
  struct Counters {
    uint64_t delivered_bytes = 0;
    uint64_t sent_bytes = 0;
    /// The part of sent_bytes that had to be packed first.
    uint64_t packed_bytes = 0;
  };
  /// Whether the tensor will be sent again and again, so that it belongs in the pool.
  enum class Reuse { kOnce, kOften };

  /// `sources` and `device` outlive it. Without a `kernel` the processor decodes.
  static Result<std::unique_ptr<Uploader>> create(Device& device,
                                                  std::span<const HostTensor> sources,
                                                  std::unique_ptr<decode::Launcher> kernel,
                                                  Sizes sizes);
  Uploader(const Uploader&) = delete;
  ~Uploader() { settle(); }

  /// Allocates the staging buffers, if they are not there. upload() needs them.
  Status prepare();
  /// Keeps later uploads from starting before `fence`.
  Status wait_for(const Event& fence) { return fence.hold_back(copies_.get()); }
  /// Queues the way of some slices of a tensor that starts at `to`, and returns what marks their
  /// arrival. They go in whole pages, so a few bytes of their neighbours may be written too.
  Result<Fence> upload(size_t tensor, const Slices& slices, cu::Address to, Reuse reuse);
  /// Whether uploading all of a tensor would take no work by the processor.
  bool is_pooled(size_t tensor) const;
  /// Puts as much of a tensor in the pool as fits, and sends nothing.
  Status keep(size_t tensor);

  /// Work on it comes after all uploads so far.
  cu::Stream stream() const { return decodes_.get(); }
  /// EIO if the kernel has refused a page.
  Status check() const { return kernel_ ? kernel_->check() : Status(); }

  /// Waits for all uploads, and frees the staging buffers; `with_pool`, the pool too.
  Status trim(bool with_pool);

  bool has_kernel() const { return kernel_ != nullptr; }
  Counters counters() const;
  uint64_t pool_bytes() const;

 private:
  /// One is being filled, one copied and one decoded.
  static constexpr size_t kSlots = 3;

  /// Equal parts of a buffer, used in turn. A part is free once its event has been reached.
  struct Turns {
    std::vector<Event> free;
    size_t next = 0;
    size_t take() { return std::exchange(next, (next + 1) % free.size()); }
  };

  struct Packing;

  Uploader(Device& device, std::span<const HostTensor> sources,
           std::unique_ptr<decode::Launcher> kernel, Sizes sizes, Stream copies, Stream decodes,
           Event copied);

  std::vector<Piece> pieces_of(size_t tensor, const Slices& slices) const;

  // These need the mutex.
  Status allocate_staging();
  /// Takes the next host slot, and adds to `line` the packing of a piece into it.
  Status start_packing(std::deque<Packing>& line, Piece piece, bool for_pool);
  /// Packs the pieces that are not in the pool, several at once, and sends them if there is a `to`,
  /// where their tensor starts. Without one it stops when the pool is full.
  Status pack_rest(std::vector<Piece> pieces, std::optional<cu::Address> to, Reuse reuse);
  Status send(Packed packed, cu::Address to, size_t size);

  /// Waits for all work, for where a failure cannot be passed on.
  void settle();

  Device& device_;
  const std::span<const HostTensor> sources_;
  const std::unique_ptr<decode::Launcher> kernel_;
  const size_t piece_bytes_;
  const size_t slot_bytes_;

  mutable std::mutex mutex_;
  Packer packer_;
  PinnedPool pool_;
  Counters counters_;

  Stream copies_;
  Stream decodes_;
  /// Hands each piece from the one stream to the other.
  Event copied_;
  std::optional<PinnedBuffer> host_staging_;
  std::optional<DeviceBuffer> device_staging_;
  Turns host_slots_;
  Turns device_slots_;
};

}  // namespace memx::gpu
