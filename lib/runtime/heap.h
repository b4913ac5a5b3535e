// The runtime between a start and a shutdown: its addresses, and the allocations in them.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "lib/runtime/address_map.h"
#include "lib/runtime/pool_gauges.h"
#include "uffd/space.h"

namespace memx::runtime {

class Allocation;

/// Allocations and calls in flight share it, so its addresses outlive them all. It lasts at least
/// until close(). Thread-safe; no lock of its own is held across a call to the pager.
class Heap {
 public:
  static Result<std::shared_ptr<Heap>> create(Pager& pager);
  Heap(Pager& pager, std::unique_ptr<Space> space, uint64_t page_count);

  Pager& pager() const { return pager_; }
  Space& space() const { return *space_; }
  PoolGauges& pool() { return pool_; }
  uint64_t page_count() const { return page_count_; }
  uint64_t free_pages() const;
  bool contains(const void* address) const { return page_of(address) < page_count_; }

  /// `alignment` is a power of two. ENOMEM without addresses, or without room in the pager.
  Result<PageRange> take_addresses(uint64_t size, uint64_t alignment);
  void give_back(PageRange pages);

  /// Lists an allocation, so that it can be found. Fails once the heap is closed.
  Status add(const std::shared_ptr<Allocation>& allocation);
  void remove(const Allocation& allocation);
  /// The allocation that has a byte at `address`, or null.
  std::shared_ptr<Allocation> find(const void* address) const;
  /// In the order of their addresses. Weak, so that a long walk keeps nothing from being freed.
  /// Others do not wait for the whole list, so what they add or remove meanwhile may be left out.
  std::vector<std::weak_ptr<Allocation>> allocations() const;

  /// Frees every allocation, and takes no more.
  void close();

  /// Pages that carry each flag.
  std::atomic<uint64_t> hot_pages = 0, no_compress_pages = 0;

 private:
  /// Beyond page_count_ for an address on either side of the heap.
  uint64_t page_of(const void* address) const;

  Pager& pager_;
  const std::unique_ptr<Space> space_;
  const uint64_t page_count_;
  PoolGauges pool_;

  /// Guards everything below. An allocation's destructor takes it.
  mutable std::mutex mutex_;
  AddressMap addresses_;
  std::map<uint64_t, std::shared_ptr<Allocation>> by_first_page_;
  bool closed_ = false;
};

}  // namespace memx::runtime
