#include "lib/runtime/heap.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "core/host/memory_facts.h"
#include "core/log.h"
#include "core/must_finish.h"
#include "core/sys/mapping_limits.h"
#include "lib/runtime/allocation.h"
#include "uffd/pager.h"

namespace memx::runtime {
namespace {

constexpr uint64_t kUsualPages = 1024 * kGiB / kPageSize;
/// A page's number must fit the 32 bits of a pidx.
constexpr uint64_t kMostPages = uint64_t{1} << 32;
constexpr uint64_t kFewestPages = 64 * kMiB / kPageSize;

uint64_t wanted_pages() {
  const Result<MemoryFacts> facts = MemoryProbe().read();
  const uint64_t memory_pages = facts.ok() ? facts->limit / kPageSize : 0;
  return std::clamp(std::bit_ceil(4 * memory_pages), kUsualPages, kMostPages);
}

}  // namespace

Result<std::shared_ptr<Heap>> Heap::create(Pager& pager) {
  // The other half is for models, the pool and the application.
  const uint64_t half_the_room =
      std::max<uint64_t>(pager.room_for_spaces() / 2 / kFrameSize, 1) * kPagesPerFrame;
  // Sanitizers and 39-bit kernels refuse large reservations too.
  for (uint64_t pages = std::min(wanted_pages(), half_the_room);; pages /= 2) {
    Result<std::unique_ptr<Space>> space = pager.map_heap(pages);
    if (space.ok()) return std::make_shared<Heap>(pager, *std::move(space), pages);
    if (pages <= kFewestPages) return space.status().in("the heap");
  }
}

Heap::Heap(Pager& pager, std::unique_ptr<Space> space, uint64_t page_count)
    : pager_(pager),
      space_(std::move(space)),
      page_count_(page_count),
      pool_(pager),
      addresses_(reinterpret_cast<uintptr_t>(space_->data()) / kPageSize, page_count) {}

uint64_t Heap::page_of(const void* address) const {
  return (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(space_->data())) /
         kPageSize;
}

uint64_t Heap::free_pages() const {
  const std::lock_guard lock(mutex_);
  return addresses_.free_pages();
}

Result<PageRange> Heap::take_addresses(uint64_t size, uint64_t alignment) {
  MEMX_TRY(pager_.check_room());
  const std::lock_guard lock(mutex_);
  const auto pages = addresses_.take(divide_up(size, kPageSize), divide_up(alignment, kPageSize));
  if (pages) return *pages;
  return fail(ENOMEM, "no run of addresses holds {} bytes aligned to {}; {} of {} are free{}", size,
              alignment, format_size(addresses_.free_pages() * kPageSize),
              format_size(page_count_ * kPageSize), sys::name_mapping_limits());
}

void Heap::give_back(PageRange pages) {
  const std::lock_guard lock(mutex_);
  if (!MustFinish::unless_out_of_memory([&] { addresses_.give_back(pages); })) {
    log(LogLevel::kWarning, "out of memory while freeing; some addresses will not be used again");
  }
}

Status Heap::add(const std::shared_ptr<Allocation>& allocation) {
  const std::lock_guard lock(mutex_);
  if (closed_) return fail(ENOMEM, "the runtime was shut down during the allocation");
  by_first_page_.emplace(allocation->in_heap().first, allocation);
  return {};
}

void Heap::remove(const Allocation& allocation) {
  // The caller's reference keeps the allocation, and so its addresses, from going meanwhile.
  const std::lock_guard lock(mutex_);
  by_first_page_.erase(allocation.in_heap().first);
}

std::shared_ptr<Allocation> Heap::find(const void* address) const {
  const std::lock_guard lock(mutex_);
  const auto next = by_first_page_.upper_bound(page_of(address));
  if (next == by_first_page_.begin()) return nullptr;
  const std::shared_ptr<Allocation>& candidate = std::prev(next)->second;
  return candidate->offset_of(address) < candidate->size() ? candidate : nullptr;
}

std::vector<std::weak_ptr<Allocation>> Heap::allocations() const {
  constexpr size_t kAtOnce = 256;
  std::vector<std::weak_ptr<Allocation>> all;
  for (uint64_t next_page = 0;; std::this_thread::yield()) {
    if (all.capacity() < all.size() + kAtOnce) all.reserve(2 * all.size() + kAtOnce);
    const std::lock_guard lock(mutex_);
    auto entry = by_first_page_.lower_bound(next_page);
    for (size_t taken = 0; taken < kAtOnce && entry != by_first_page_.end(); ++taken, ++entry) {
      all.emplace_back(entry->second);
    }
    if (entry == by_first_page_.end()) return all;
    next_page = entry->first;
  }
}

void Heap::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto remaining = std::exchange(by_first_page_, {});
  lock.unlock();
  for (const auto& entry : remaining) entry.second->free();
}

}  // namespace memx::runtime
