// A device's memory under one budget: the pages of its VBARs, and plain allocations.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "gpu/context.h"
#include "gpu/snapshot.h"

namespace memx::gpu {

class Vram;

/// Plain device memory, aligned to 256 bytes. Moves. No queued work may use it when it is
/// destroyed.
class DeviceBuffer {
 public:
  cu::Address address() const { return reinterpret_cast<cu::Address>(data_.get()); }
  size_t size() const { return data_.get_deleter().size; }

 private:
  friend class Vram;
  struct Free {
    Vram* vram;
    size_t size;
    void operator()(void* data) const;
  };
  DeviceBuffer(cu::Address address, Free free) : data_(reinterpret_cast<void*>(address), free) {}

  std::unique_ptr<void, Free> data_;
};

/// Thread-safe.
class Vram {
 public:
  Vram(const Context& context, uint64_t total_bytes);
  ~Vram();

  /// Evicts VBAR pages as far as the budget and the headroom need. `size` is not 0. ENOMEM, with
  /// nothing evicted, if that could not make it fit the budget and the card.
  Result<DeviceBuffer> allocate(size_t size);

  /// Evicts VBAR pages until somebody else could allocate `bytes` and leave the headroom, or none
  /// can go. Returns the bytes evicted.
  Result<uint64_t> make_room(uint64_t bytes);

  /// The most that pages and allocations may take together; nothing means the whole card. Both
  /// calls evict at once, as far as pins and watermark limits allow.
  Status set_budget(std::optional<uint64_t> bytes);
  /// What pages leave free on the card; nothing means a sixteenth of it, and at most 256 MiB.
  Status set_headroom(std::optional<uint64_t> bytes);

  void reset_watermark_limits();

  /// EINVAL if the range starts in a VBAR or an allocation and is not wholly usable.
  Status check_usable(cu::Address address, uint64_t size) const;

  DeviceSnapshot snapshot() const;
};

}  // namespace memx::gpu
