// Flags, prefetching, and the windows of KV caches and weights.
#include "lib/boundary.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lookup.h"

using namespace memx;
using namespace memx::runtime;

namespace {

Status update_flags(Allocation& allocation, PageRange pages, uint32_t flags) {
  MEMX_TRY(require_tensor(allocation));
  return allocation.set_flags(pages, flags);
}

Status mark_access(const Allocation& allocation, PageRange pages) {
  allocation.space().mark_accessed(allocation.in_heap(pages));
  return {};
}

template <class Window>
Status update_window(const memx_runtime_context_t* ctx, const void* ptr, const Window* given,
                     uint32_t role, const char* role_name, uint32_t extra_flags) {
  MEMX_ASSIGN(const auto allocation, find_owned(ctx, ptr));
  MEMX_ASSIGN(const Window window, read_sized(given, offsetof(Window, reserved), "window"));
  if (allocation->role() != role) return fail(EINVAL, "{} does not have role {}", ptr, role_name);
  MEMX_ASSIGN(const PageSet managed,
              pages_of(*allocation, window.managed_offset, window.managed_length));
  MEMX_ASSIGN(const PageRange hot, pages_of(*allocation, window.hot_offset, window.hot_length));
  MEMX_ASSIGN(const PageRange ahead,
              pages_of(*allocation, window.prefetch_offset, window.prefetch_length));
  // Pages that stay hot are not unpinned even for a moment.
  for (const PageRange run : managed.without(hot)) {
    MEMX_TRY(allocation->set_flags(run, kColdFlags | extra_flags));
  }
  MEMX_TRY(allocation->set_flags(hot, kPinFlags | extra_flags));
  return prefetch(*allocation, ahead);
}

}  // namespace

int memx_runtime_context_update_tensor_flags(memx_runtime_context_t* ctx, void* ptr,
                                             uint32_t flags) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto allocation, find_owned(ctx, ptr));
    return update_flags(*allocation, allocation->pages(), flags);
  });
}

int memx_runtime_context_update_tensor_flags_range(memx_runtime_context_t* ctx, void* ptr,
                                                   size_t offset, size_t length, uint32_t flags) {
  return on_range({ctx, ptr, offset, length}, [flags](Allocation& allocation, PageRange pages) {
    return update_flags(allocation, pages, flags);
  });
}

int memx_runtime_prefetch_range(const void* ptr, size_t offset, size_t length) {
  return on_range({std::nullopt, ptr, offset, length, ENOENT}, prefetch);
}

int memx_runtime_context_prefetch_range(memx_runtime_context_t* ctx, const void* ptr, size_t offset,
                                        size_t length) {
  return on_range({ctx, ptr, offset, length, ENOENT}, prefetch);
}

int memx_runtime_mark_access_range(const void* ptr, size_t offset, size_t length) {
  return on_range({std::nullopt, ptr, offset, length, ENOENT}, mark_access);
}

int memx_runtime_context_mark_access_range(memx_runtime_context_t* ctx, const void* ptr,
                                           size_t offset, size_t length) {
  return on_range({ctx, ptr, offset, length, ENOENT}, mark_access);
}

int memx_runtime_context_update_kv_cache_window(memx_runtime_context_t* ctx, void* ptr,
                                                const memx_runtime_kv_cache_window_t* window) {
  return guarded([&] {
    return update_window(ctx, ptr, window, MEMX_TENSOR_ROLE_KV_CACHE, "KV_CACHE",
                         MEMX_TENSOR_FLAG_SEQUENTIAL);
  });
}

int memx_runtime_context_update_weight_window(memx_runtime_context_t* ctx, void* ptr,
                                              const memx_runtime_weight_window_t* window) {
  return guarded(
      [&] { return update_window(ctx, ptr, window, MEMX_TENSOR_ROLE_WEIGHT, "WEIGHT", 0); });
}
