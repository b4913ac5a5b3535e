#include "lib/runtime/lifecycle.h"

#include <map>

#include "lib/process.h"
#include "lib/runtime/allocation.h"

namespace memx::runtime {
namespace {

/// Held for a whole start or shutdown, so that the old heap is not counted in the new one.
constinit std::mutex transition_mutex;
/// Guards the_heap() and survivors(), and is never held for long.
constinit std::mutex heap_mutex;
constinit std::atomic<uintptr_t> latest_start = 0, latest_end = 0;

// Never destroyed: managed memory is used and freed during exit.
std::shared_ptr<Heap>& the_heap() {
  static auto* const heap = new std::shared_ptr<Heap>;
  return *heap;
}

/// By their first byte. Never destroyed, and made without allocating, as a deleter may be first.
auto& survivors() {
  using Map = std::map<const void*, std::shared_ptr<Allocation>>;
  alignas(Map) static std::byte storage[sizeof(Map)];
  static Map* const all = new (storage) Map;
  return *all;
}

std::shared_ptr<Heap> exchange_heap(std::shared_ptr<Heap> heap) {
  const std::lock_guard lock(heap_mutex);
  return std::exchange(the_heap(), std::move(heap));
}

Result<std::shared_ptr<Heap>> start() {
  MEMX_ASSIGN(Pager* const pager, process_pager());
  const std::lock_guard lock(transition_mutex);
  if (auto heap = current_heap()) return heap;
  MEMX_ASSIGN(auto heap, Heap::create(*pager));
  latest_start = reinterpret_cast<uintptr_t>(heap->space().data());
  latest_end = latest_start + heap->page_count() * kPageSize;
  exchange_heap(heap);
  return heap;
}

}  // namespace

std::shared_ptr<Heap> current_heap() {
  if (pager_is_lost()) return nullptr;
  const std::lock_guard lock(heap_mutex);
  return the_heap();
}

Result<std::shared_ptr<Heap>> running_heap() {
  MEMX_TRY(running_pager().status());
  if (auto heap = current_heap()) return heap;
  return fail(ENOENT, "the runtime is not running; allocate, or call memx_runtime_init(), first");
}

Result<std::shared_ptr<Heap>> started_heap() {
  MEMX_TRY(running_pager().status());
  if (auto heap = current_heap()) return heap;
  Result<std::shared_ptr<Heap>> heap = start();
  if (heap.ok()) return heap;
  return fail(ENOMEM, "cannot start the runtime: {}", heap.status().message());
}

void shut_down() {
  if (current_heap() == nullptr) return;
  const std::lock_guard lock(transition_mutex);
  if (const auto heap = exchange_heap(nullptr)) heap->close();
}

void add_survivor(const std::shared_ptr<Allocation>& allocation) {
  const std::lock_guard lock(heap_mutex);
  survivors().emplace(allocation->data(), allocation);
}

void remove_survivor(const Allocation& allocation) {
  const std::lock_guard lock(heap_mutex);
  survivors().erase(allocation.data());
}

std::shared_ptr<Allocation> find_usable(const void* address) {
  if (pager_is_lost()) return nullptr;
  if (const auto heap = current_heap()) {
    if (auto allocation = heap->find(address)) return allocation;
  }
  const std::lock_guard lock(heap_mutex);
  const auto next = survivors().upper_bound(address);
  if (next == survivors().begin()) return nullptr;
  const std::shared_ptr<Allocation>& candidate = std::prev(next)->second;
  return candidate->offset_of(address) < candidate->size() ? candidate : nullptr;
}

bool in_latest_heap(const void* address) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  return latest_start <= number && number < latest_end;
}

}  // namespace memx::runtime
