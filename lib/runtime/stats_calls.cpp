// Statistics of the runtime and of allocations.
#include <algorithm>

#include "lib/boundary.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"
#include "lib/runtime/lookup.h"

using namespace memx;
using namespace memx::runtime;

namespace {

constexpr uint32_t kNearlyFullPercent = 95;

uint32_t percent(uint64_t part, uint64_t whole) {
  if (whole == 0) return 0;
  return static_cast<uint32_t>(static_cast<__uint128_t>(std::min(part, whole)) * 100 / whole);
}

/// Zeroes a result, padding included.
template <class Struct>
Status clear(Struct* out) {
  MEMX_TRY(check_not_null(out, "out"));
  std::memset(out, 0, sizeof *out);
  return {};
}

void fill_savings(const SpaceCounters& counters, memx_runtime_stats_t& out) {
  const auto add = [&](uint64_t& pages, uint64_t& bytes, std::initializer_list<unsigned> families) {
    for (const unsigned family : families) {
      pages += counters.by_family[family % counters.by_family.size()].pages;
      bytes += counters.by_family[family % counters.by_family.size()].bytes;
    }
  };
  add(out.tensor_split_pages, out.tensor_split_bytes_saved,
      {MEMX_RUNTIME_CODEC_TENSOR_FP16_SPLIT, MEMX_RUNTIME_CODEC_TENSOR_FP16_DELTA_SPLIT,
       MEMX_RUNTIME_CODEC_TENSOR_FP16_ZLIB_SPLIT});
  add(out.tensor_delta_split_pages, out.tensor_delta_split_bytes_saved,
      {MEMX_RUNTIME_CODEC_TENSOR_FP16_DELTA_SPLIT});
  add(out.tensor_bitplane_pages, out.tensor_bitplane_bytes_saved,
      {MEMX_RUNTIME_CODEC_TENSOR_BITPLANE16});
  add(out.tensor_sparse_pages, out.tensor_sparse_bytes_saved,
      {MEMX_RUNTIME_CODEC_TENSOR_SPARSE_BYTE});
  add(out.tensor_exp_pack_pages, out.tensor_exp_pack_bytes_saved,
      {MEMX_RUNTIME_CODEC_TENSOR_EXP_PACK});
  const Savings& untyped = counters.by_family[MEMX_RUNTIME_CODEC_DEFAULT];
  out.tensor_codec_pages = counters.compressed.pages - untyped.pages;
  out.tensor_codec_bytes_saved = counters.compressed.bytes - untyped.bytes;
  out.compressions = counters.compressed.pages;
  out.bytes_saved = counters.compressed.bytes;
  out.weight_compressed_pages = counters.weights.pages;
  out.weight_bytes_saved = counters.weights.bytes;
  out.kv_cache_compressed_pages = counters.kv_cache.pages;
  out.kv_cache_bytes_saved = counters.kv_cache.bytes;
  out.dedup_hits = counters.duplicates;
  out.dedup_bytes_saved = counters.duplicate_stored_bytes;
}

void fill_stats(Heap& heap, memx_runtime_stats_t& out) {
  const SpaceCounters counters = heap.space().counters();
  fill_savings(counters, out);
  out.faults = counters.faults;
  out.prefetch_count = counters.prefetches;
  out.prefetch_hits = counters.prefetch_hits;

  out.total_pages = heap.page_count();
  out.free_pages = heap.free_pages();
  const uint64_t allocated = out.total_pages - out.free_pages;
  out.virtual_bytes = allocated * kPageSize;
  // Another thread may have freed stored pages between the two readings.
  out.compressed_pages = std::min(counters.stored_pages, allocated);
  out.resident_pages = allocated - out.compressed_pages;
  out.hot_resident_pages = heap.hot_pages;
  out.hot_resident_bytes = out.hot_resident_pages * kPageSize;
  out.no_compress_resident_pages = heap.no_compress_pages;
  out.no_compress_resident_bytes = out.no_compress_resident_pages * kPageSize;

  const PoolGauges::Reading pool = heap.pool().read();
  out.pool_used_bytes = pool.used;
  out.pool_capacity_bytes = pool.capacity;
  out.pool_cursor_bytes = pool.cursor;
  out.pool_headroom_bytes = pool.capacity - pool.cursor;
  out.pool_reclaim_bytes = pool.released_bytes;
  out.pool_reclaim_events = pool.released_copies;
  out.pool_pressure_percent = percent(pool.used, pool.capacity);
  out.running = 1;
}

void fill_pressure(Heap& heap, memx_runtime_pressure_t& out) {
  out.free_pages = heap.free_pages();
  out.virtual_capacity_bytes = heap.page_count() * kPageSize;
  out.virtual_free_bytes = out.free_pages * kPageSize;
  out.virtual_used_bytes = out.virtual_capacity_bytes - out.virtual_free_bytes;

  const PoolGauges::Reading pool = heap.pool().read();
  out.pool_capacity_bytes = pool.capacity;
  out.pool_cursor_bytes = pool.cursor;
  out.pool_used_bytes = pool.used;
  out.pool_headroom_bytes = pool.capacity - pool.cursor;
  out.pool_free_extent_bytes = pool.hole_bytes;
  out.pool_largest_free_extent_bytes = pool.largest_hole_bytes;
  out.pool_free_extent_count =
      static_cast<uint32_t>(std::min<uint64_t>(pool.hole_count, UINT32_MAX));
  out.pool_fragmentation_percent =
      percent(pool.hole_bytes - pool.largest_hole_bytes, pool.hole_bytes);
  const bool nearly_full = percent(pool.cursor, pool.capacity) >= kNearlyFullPercent;
  out.pool_pressure_percent = percent(nearly_full ? pool.cursor : pool.used, pool.capacity);
  out.pool_near_full = nearly_full ? 1 : 0;
}

/// Without a `length`, of the whole allocation.
Status get_info(const void* ptr, uint64_t offset, std::optional<uint64_t> length,
                memx_runtime_allocation_info_t* out) {
  MEMX_TRY(clear(out));
  MEMX_TRY(check_not_null(ptr, "ptr"));
  if (length == 0U) return fail(EINVAL, "an empty range has no pages to describe");
  const auto found = find_allocation(nullptr, ptr);
  if (found.status().code() == EINVAL) return {ENOENT, std::string(found.status().message())};
  MEMX_TRY(found.status());
  const Allocation& allocation = **found;
  const uint64_t size = length.value_or(allocation.size());
  MEMX_ASSIGN(const PageRange pages, pages_of(allocation, offset, size));

  const StoredSummary stored = allocation.space().summarize(allocation.in_heap(pages));
  const TensorDesc tensor = allocation.tensor().value_or(TensorDesc());
  out->size = size;
  out->page_count = pages.count;
  out->compressed_pages = stored.pages;
  out->compressed_bytes = stored.bytes;
  out->tensor_role = tensor.role;
  out->tensor_dtype = tensor.dtype;
  out->tensor_layout = tensor.layout;
  out->tensor_flags = allocation.flags({pages.first, 1}).front().flags;
  out->primary_codec = stored.first_family;
  out->tensor_codec_pages = stored.family_pages;
  out->managed = 1;
  return {};
}

}  // namespace

int memx_runtime_get_stats(memx_runtime_stats_t* out_stats) {
  return guarded([&]() -> Status {
    MEMX_TRY(clear(out_stats));
    MEMX_ASSIGN(const auto heap, running_heap());
    fill_stats(*heap, *out_stats);
    return {};
  });
}

int memx_runtime_get_pressure(memx_runtime_pressure_t* out_pressure) {
  return guarded([&]() -> Status {
    MEMX_TRY(clear(out_pressure));
    MEMX_ASSIGN(const auto heap, running_heap());
    fill_pressure(*heap, *out_pressure);
    return {};
  });
}

int memx_runtime_test_set_pool_cursor(size_t bytes) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto heap, running_heap());
    return heap->pool().raise_cursor(bytes);
  });
}

int memx_runtime_get_allocation_info(const void* ptr, memx_runtime_allocation_info_t* out_info) {
  return guarded([&] { return get_info(ptr, 0, std::nullopt, out_info); });
}

int memx_runtime_get_allocation_info_range(const void* ptr, size_t offset, size_t length,
                                           memx_runtime_allocation_info_t* out_info) {
  return guarded([&] { return get_info(ptr, offset, length, out_info); });
}
