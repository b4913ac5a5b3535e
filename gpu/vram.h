// A device's memory under one budget: the pages of its VBARs, and plain allocations.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "gpu/reservation.h"
#include "gpu/snapshot.h"
#include "gpu/watermarks.h"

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

/// What a Vbar shares with its device's Vram, whose locks guard it.
struct VbarRecord : Watermarks::Bar {
  /// Every page that the bytes touch.
  PageRange covering(uint64_t offset, uint64_t length) const {
    const uint64_t first = offset / page_size;
    return {first, length == 0 ? 0 : divide_up(offset + length, page_size) - first};
  }

  const uint64_t id;
  const std::string name;
  const uint64_t size;
  std::unique_ptr<Reservation> reservation;
};

/// Carries out what Watermarks decides. Thread-safe.
class Vram {
 public:
  Vram(const Context& context, uint64_t total_bytes);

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

 private:
  friend class DeviceBuffer;
  friend class Vbar;

  /// Takes evicted pages of one size, which saves a release and a create for each.
  struct Recycler {
    uint64_t page_size;
    uint64_t wanted;
    std::vector<PhysicalPage> pages = {};
  };
  /// edit()->pin(...) holds records_mutex_ for the one call.
  struct Edit {
    std::lock_guard<std::mutex> lock;
    Watermarks& policy;
    Watermarks* operator->() const { return &policy; }
  };

  // These need work_mutex_.
  Edit edit() { return {std::lock_guard(records_mutex_), policy_}; }
  int64_t room_in_budget() const;
  /// What can be taken without evicting, or is already too much if negative.
  Result<int64_t> room() const;
  Status evict(VbarRecord& vbar, uint64_t page, Recycler* recycler = nullptr);
  Status evict_strays(Recycler* recycler = nullptr);
  /// Evicts until there is room for `bytes`, or nothing can go. Returns the room there is then.
  Result<int64_t> clear_room(uint64_t bytes);

  /// Needs either mutex.
  VbarSnapshot describe(const VbarRecord& vbar) const;

  void free(cu::Address address, size_t size);
  Status set_bound(uint64_t& bound, uint64_t bytes);

  const Context& context_;
  const uint64_t total_bytes_;

  /// Held for the whole of every change, through driver calls and waits for events.
  std::mutex work_mutex_;
  /// Also held, briefly, to write what follows; either is enough to read it. So monitors and copies
  /// never wait for an eviction.
  mutable std::mutex records_mutex_;
  Watermarks policy_;
  uint64_t budget_bytes_;
  uint64_t headroom_bytes_;
  /// Sizes by address, and their sum.
  std::map<cu::Address, uint64_t> allocations_;
  uint64_t allocated_bytes_ = 0;
};

}  // namespace memx::gpu
