// The one interface to every kind of memory. Part of <memx/allocator.hpp>.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "memx/allocator/block_store.hpp"
#include "memx/allocator/buffer.hpp"
#include "memx/allocator/gpu_backends.hpp"
#include "memx/allocator/host_backends.hpp"

namespace memx {

struct BlockRequest {
  std::size_t size = 0;                             // in bytes
  std::size_t alignment = 0;                        // 0 is the preferred one
  std::optional<Strategy> strategy = std::nullopt;  // instead of the Allocator's
};

/// Hands out Buffers, whose contents are unspecified. Lack of memory is an AllocationError, and an
/// alignment that is not supported a std::invalid_argument.
///
/// Copies share their accounts, limit and cache, and each has its own strategy. The const calls are
/// thread-safe.
class Allocator {
 public:
  static Allocator host(const AllocatorOptions& options = {}) {
    return Allocator(std::make_shared<HostBackend>(), options);
  }

  static Allocator managed(const AllocatorOptions& options = {}) {
    return Allocator(std::make_shared<ManagedBackend>(), options);
  }

  /// These two throw a std::runtime_error if there is no such GPU.
  static Allocator pinned(int gpu = 0, const AllocatorOptions& options = {}) {
    return Allocator(std::make_shared<PinnedBackend>(gpu), options);
  }

  static Allocator device(int gpu = 0, const AllocatorOptions& options = {}) {
    return Allocator(std::make_shared<DeviceBackend>(gpu), options);
  }

  explicit Allocator(std::shared_ptr<Backend> backend, const AllocatorOptions& options = {})
      : strategy_(options.strategy) {
    if (backend == nullptr) throw std::invalid_argument("an allocator needs a back end");
    store_ = std::make_shared<detail::BlockStore>(std::move(backend), options);
  }

  // Moves copy too, so that no Allocator is ever unusable.
  Allocator(const Allocator&) = default;
  Allocator& operator=(const Allocator&) = default;

  /// `count` elements, aligned for T and to `alignment`, where 0 is the preferred one.
  template <class T = std::byte>
  [[nodiscard]] Buffer<T> allocate(std::size_t count, std::size_t alignment = 0,
                                   std::optional<Strategy> strategy = std::nullopt) const {
    if (alignment == 0) alignment = preferred_alignment();
    check_alignment(alignment);
    check_alignment(alignof(T));
    if (count > PTRDIFF_MAX / sizeof(T)) {
      throw AllocationError("no address space holds " + std::to_string(count) + " elements of " +
                            std::to_string(sizeof(T)) + " bytes");
    }
    if (count == 0) return {};
    const Strategy chosen = strategy.value_or(strategy_);
    const auto block = std::make_shared<detail::Block>(
        store_, count * sizeof(T), std::max(alignment, alignof(T)), chosen == Strategy::kPooled);
    const detail::Extent extent = block->extent;
    if (chosen == Strategy::kEager) store_->backend().populate(extent.address, extent.size);
    return Buffer<T>(block, extent.address, count);
  }

  /// All or nothing: after a failure, what the batch took is back with the back end.
  [[nodiscard]] std::vector<Buffer<>> allocate_batch(std::span<const BlockRequest> requests) const {
    std::vector<Buffer<>> buffers;
    buffers.reserve(requests.size());
    try {
      for (const BlockRequest& request : requests) {
        buffers.push_back(allocate(request.size, request.alignment, request.strategy));
      }
    } catch (...) {
      for (const Buffer<>& buffer : buffers) {
        if (!buffer.empty()) buffer.block_->pooled = false;
      }
      throw;
    }
    return buffers;
  }

  Strategy strategy() const noexcept { return strategy_; }

  /// For later requests. Live and cached blocks are not affected.
  void set_strategy(Strategy strategy) noexcept { strategy_ = strategy; }

  /// Frees the blocks that kPooled has kept, and returns their size.
  std::size_t release_cache() const noexcept { return store_->release_cache(); }

  MemoryInfo memory_info() const {
    MemoryInfo info = store_->info();
    info.capacity = store_->backend().capacity();
    return info;
  }

  bool host_accessible() const noexcept { return store_->backend().host_accessible(); }

  std::size_t preferred_alignment() const noexcept {
    return store_->backend().preferred_alignment();
  }

  bool supports_alignment(std::size_t alignment) const noexcept {
    return std::has_single_bit(alignment) && alignment <= store_->backend().max_alignment();
  }

 private:
  void check_alignment(std::size_t alignment) const {
    if (supports_alignment(alignment)) return;
    throw std::invalid_argument("an alignment of " + std::to_string(alignment) +
                                " is not a power of two up to " +
                                std::to_string(store_->backend().max_alignment()));
  }

  std::shared_ptr<detail::BlockStore> store_;
  Strategy strategy_;
};

}  // namespace memx
