// Compressing on request, and giving memory back.
#include "lib/boundary.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"
#include "lib/runtime/lookup.h"
#include "uffd/pager.h"

using namespace memx;
using namespace memx::runtime;

namespace {

constexpr uint8_t kUsualEffort = 6;
constexpr uint32_t kHighestEffort = 9;
constexpr std::chrono::seconds kFlushPatience{25};

constexpr uint32_t kTrimPoolToDisk = 8 | 16;
constexpr uint32_t kTrimAllocationsToDisk = 512 | 4096;
constexpr uint32_t kTrimEverything = 8192;

uint64_t stored_pages(const Allocation& allocation, PageRange pages) {
  return allocation.space().summarize(allocation.in_heap(pages)).pages;
}

/// For the calls that need the runtime to be up, and give a count.
template <class Body>
int on_heap(uint64_t* out, const Body& body) {
  tell(out, 0);
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto heap, running_heap());
    MEMX_ASSIGN(const uint64_t count, Result<uint64_t>(body(*heap)));
    tell(out, count);
    return {};
  });
}

Result<uint64_t> trim(const Heap& heap, uint32_t flags) {
  const auto has = [flags](uint32_t bits) { return (flags & bits) == bits; };
  const bool everything = has(kTrimEverything) || has(kTrimAllocationsToDisk);
  Pager& pager = heap.pager();
  if (!everything && !has(kTrimPoolToDisk)) return pager.trim();

  // The steps move memory between tiers, so only the total tells what was given back.
  const uint64_t before = pager.stats().used_bytes;
  if (everything) {
    for (const auto& listed : heap.allocations()) {
      if (const auto allocation = listed.lock()) {
        heap.space().sleep(allocation->in_heap(), Space::Depth::kDisk);
      }
    }
  }
  const Status spilled = pager.spill_pool().status();
  pager.trim();
  MEMX_TRY(spilled);
  return before - std::min(before, pager.stats().used_bytes);
}

}  // namespace

int memx_runtime_context_force_compress_range(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                              size_t length, uint64_t* out_pages) {
  tell(out_pages, 0);
  return on_range({ctx, ptr, offset, length}, [=](Allocation& allocation, PageRange pages) {
    force_compress(allocation, pages);
    tell(out_pages, stored_pages(allocation, pages));
    return Status();
  });
}

int memx_runtime_context_seal_range(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                    size_t length, uint64_t* out_pages) {
  tell(out_pages, 0);
  return on_range({ctx, ptr, offset, length}, [=](Allocation& allocation, PageRange pages) {
    MEMX_TRY(require_tensor(allocation));
    let_go(allocation, pages, Exit::kSealNow);
    tell(out_pages, stored_pages(allocation, pages));
    return Status();
  });
}

int memx_runtime_context_seal_range_async(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                          size_t length) {
  return on_range({ctx, ptr, offset, length, ENOENT}, [](Allocation& allocation, PageRange pages) {
    let_go(allocation, pages, Exit::kSealLater);
    return Status();
  });
}

int memx_runtime_context_purge(memx_runtime_context_t* ctx, void* ptr) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto allocation, find_owned(ctx, ptr));
    force_compress(*allocation, allocation->pages());
    allocation->heap().pager().compact();
    return {};
  });
}

int memx_runtime_context_recompress_range(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                          size_t length, uint64_t* out_pages) {
  tell(out_pages, 0);
  return on_range({ctx, ptr, offset, length}, [=](Allocation& allocation, PageRange pages) {
    const uint32_t role = allocation.role();
    if (role != MEMX_TENSOR_ROLE_WEIGHT && role != MEMX_TENSOR_ROLE_EMBEDDING) return Status();
    allocation.relax_flags(
        pages, [](uint32_t flags) { return (flags | kColdFlags) & ~MEMX_TENSOR_FLAG_HOT; });
    const uint8_t effort = thread_effort() == 0 ? kUsualEffort : thread_effort();
    const Result<uint64_t> count = allocation.space().recompress(allocation.in_heap(pages), effort);
    if (count.ok()) tell(out_pages, *count);
    return count.status();
  });
}

int memx_runtime_seal_flush(uint64_t* out_pending) {
  return on_heap(out_pending, [](const Heap& heap) { return heap.space().flush(kFlushPatience); });
}

int memx_runtime_recompress_begin(uint32_t level) {
  return guarded([&] {
    MEMX_TRY(running_heap().status());
    const bool valid = level >= 1 && level <= kHighestEffort;
    thread_effort() = valid ? static_cast<uint8_t>(level) : kUsualEffort;
    return Status();
  });
}

int memx_runtime_recompress_end(uint64_t* out_bytes) {
  thread_effort() = 0;
  return memx_runtime_compact(out_bytes);
}

int memx_runtime_reclaim(uint64_t* out_bytes) {
  // The pool counts references, so it never has a copy that no page uses.
  tell(out_bytes, 0);
  return guarded([] { return running_heap().status(); });
}

int memx_runtime_compact(uint64_t* out_bytes) {
  return on_heap(out_bytes, [](const Heap& heap) { return heap.pager().compact(); });
}

int memx_runtime_trim(uint32_t flags, uint64_t* out_bytes) {
  return on_heap(out_bytes, [flags](const Heap& heap) { return trim(heap, flags); });
}
