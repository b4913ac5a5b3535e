// A VBAR is a range of device addresses whose pages are mapped on demand. docs/gpu.md has the
// rules.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "gpu/device.h"

namespace memx::gpu {

inline constexpr uint64_t kDefaultVbarPage = 32 * kMiB;
inline constexpr uint64_t kTensorAlignment = 512;

/// A serial for each page of a range. While it stays the same, the range has kept its contents.
/// No serial is 0, and none is used twice in a process.
using Signature = std::vector<uint64_t>;

struct VbarOptions {
  /// A multiple of the driver's granularity; 0 is kDefaultVbarPage, rounded up to one.
  uint64_t page_size = 0;
  /// For monitoring.
  std::string name = {};
};

/// Ranges are offsets and sizes in bytes: EINVAL if one is not inside the VBAR. Thread-safe.
/// In a forked child, calls that can fail give ENOTSUP, and the others do nothing.
class Vbar {
 public:
  /// Reserves addresses and no memory. The new VBAR has the device's highest priority.
  static Result<std::unique_ptr<Vbar>> create(std::shared_ptr<Device> device, uint64_t size,
                                              VbarOptions options = {});
  Vbar(const Vbar&) = delete;
  /// Waits for the work on its pages; for the whole device if some are still pinned.
  ~Vbar();

  cu::Address base() const { return record_.reservation->base(); }
  uint64_t size() const { return record_.size; }
  uint64_t page_size() const { return record_.page_size; }
  uint64_t page_count() const { return record_.pages.size(); }
  Result<PageRange> pages_of(uint64_t offset, uint64_t size) const;

  /// The offset of the next `size` bytes, aligned to kTensorAlignment. ENOMEM: the VBAR is full.
  Result<uint64_t> carve(uint64_t size);

  /// Maps the range's missing pages and pins all of them. Nothing means "offloaded": use a
  /// temporary. That, like a failure, leaves nothing pinned or newly mapped. Allowed during a
  /// graph capture.
  Result<std::optional<Signature>> fault(uint64_t offset, uint64_t size);

  /// Undoes one fault. Eviction will wait for what `stream` holds now, or without one for the whole
  /// device. To cover two streams, fault twice. A failure leaves the range pinned. EINVAL: it is
  /// not pinned. EBUSY: the stream is capturing; unpin when the graph will not run again.
  Status unpin(uint64_t offset, uint64_t size, std::optional<cu::Stream> stream);

  /// Moves to the highest priority, and lifts the watermark to the top.
  void prioritize();
  void deprioritize();

  /// Sizes are rounded up to pages. Pressure cannot push the watermark below the limit.
  void set_watermark_limit(uint64_t bytes);
  /// Evicts what lies above. The watermark will not rise past this by itself.
  Status set_watermark(uint64_t bytes);
  /// Lowers the watermark as set_watermark() does, but not below the limit, until `bytes` have been
  /// evicted. Returns how many were.
  Result<uint64_t> free_memory(uint64_t bytes);

  /// Evicts every page that is not pinned, and returns their bytes. Addresses, the watermark and
  /// the priority stay, so later faults bring the pages back.
  Result<uint64_t> release_pages();

  VbarSnapshot snapshot() const;

 private:
  Vbar(std::shared_ptr<Device> device, VbarRecord record);

  // These need the work mutex. False: there is no room.
  Result<bool> make_resident(PageRange range);
  Result<bool> map_missing(PageRange range, std::vector<uint64_t>& mapped);

  const std::shared_ptr<Device> device_;
  Vram& vram_;
  VbarRecord record_;
  std::atomic<uint64_t> carved_ = 0;
};

}  // namespace memx::gpu
