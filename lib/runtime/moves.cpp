#include "lib/runtime/moves.h"

#include "lib/runtime/allocation.h"

namespace memx::runtime {
namespace {

constexpr uint64_t kPromisedPages = 8;

}  // namespace

uint8_t& thread_effort() {
  static thread_local uint8_t effort = 0;
  return effort;
}

void cool(Allocation& allocation, const PageSet& pages) {
  for (const PageRange run : pages)
    allocation.relax_flags(run, [](uint32_t) { return kColdFlags; });
}

void compress(const Allocation& allocation, const PageSet& pages, Exit exit) {
  Space& space = allocation.space();
  for (const PageRange run : pages) {
    if (exit == Exit::kSealLater) space.compress_later(allocation.in_heap(run));
    if (exit == Exit::kSealNow) space.compress(allocation.in_heap(run), thread_effort());
  }
}

void let_go(Allocation& allocation, const PageSet& pages, Exit exit) {
  cool(allocation, pages);
  compress(allocation, pages, exit);
}

void force_compress(Allocation& allocation, PageRange pages) {
  allocation.relax_flags(pages, [](uint32_t flags) {
    return (flags & MEMX_TENSOR_FLAG_NO_COMPRESS) != 0 ? kColdFlags : flags & ~MEMX_TENSOR_FLAG_HOT;
  });
  compress(allocation, pages, Exit::kSealNow);
}

Status prefetch(const Allocation& allocation, const PageSet& pages) {
  Space& space = allocation.space();
  for (const PageRange run : pages) {
    if (space.count_prefetch(allocation.in_heap(run))) break;
  }
  const PageSet now = pages.first(kPromisedPages);
  for (const PageRange run : now) MEMX_TRY(space.restore(allocation.in_heap(run)));
  for (const PageRange run : pages.without(now)) space.prefetch(allocation.in_heap(run));
  return {};
}

}  // namespace memx::runtime
