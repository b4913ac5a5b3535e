// Epochs, intents and tiles.
#include <algorithm>

#include "lib/boundary.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lookup.h"
#include "lib/runtime/strip.h"

using namespace memx;
using namespace memx::runtime;

namespace {

constexpr uint64_t kIntentPrefetchPages = 32;

/// The flags of an intent or a tile.
struct Wish {
  explicit Wish(uint32_t flags)
      : hot((flags & MEMX_WS_FLAG_HOT) != 0),
        prefetch((flags & MEMX_WS_FLAG_PREFETCH) != 0),
        retire((flags & MEMX_WS_FLAG_RETIRE) != 0),
        mark((flags & MEMX_WS_FLAG_MARK_ACCESS) != 0),
        ephemeral((flags & MEMX_WS_FLAG_EPHEMERAL) != 0) {
    const bool waits = (flags & (MEMX_WS_FLAG_RETIRE_SYNC | MEMX_WS_FLAG_NO_ASYNC)) != 0;
    if (retire) exit = waits ? Exit::kSealNow : Exit::kSealLater;
  }

  bool only_prefetches() const { return prefetch && !hot && !retire; }

  bool hot, prefetch, retire, mark, ephemeral;
  Exit exit = Exit::kCool;
};

uint32_t or_default(uint32_t flags) {
  return flags != 0 ? flags : MEMX_WS_FLAG_HOT | MEMX_WS_FLAG_PREFETCH | MEMX_WS_FLAG_MARK_ACCESS;
}

Status check_exit(const Allocation& allocation, Exit exit) {
  return exit == Exit::kSealLater ? Status() : require_tensor(allocation);
}

Status check_role(const Allocation& allocation, const Wish& wish) {
  if (wish.hot) return require_tensor(allocation);
  return wish.retire ? check_exit(allocation, wish.exit) : Status();
}

/// Carries out a checked wish for `pages`, and prefetches `ahead`.
Status grant(Allocation& allocation, const Wish& wish, const PageSet& pages, const PageSet& ahead,
             uint32_t priority) {
  WorkingSet& working_set = allocation.owner()->working_set();
  if (wish.hot && !pages.empty()) {
    MEMX_TRY(working_set.move_window(allocation, {pages, priority, wish.ephemeral, wish.exit}));
  } else {
    working_set.end_ephemeral_window();
  }
  MEMX_TRY(prefetch(allocation, ahead));
  if (wish.mark) {
    for (const PageRange run : pages) allocation.space().mark_accessed(allocation.in_heap(run));
  }
  if (wish.retire && !wish.hot) let_go(allocation, pages, wish.exit);
  return {};
}

Status apply_intent(const Context& context, const memx_runtime_ws_intent_t& intent) {
  MEMX_ASSIGN(const auto allocation, find_allocation(&context, intent.ptr));
  if (intent.length == 0) return {};
  const uint64_t size = allocation->size();
  if (intent.offset >= size) {
    return fail(EINVAL, "offset {} is not inside an allocation of {} bytes", intent.offset, size);
  }
  if (intent.flags == 0) return {};
  const Wish wish(intent.flags);
  MEMX_TRY(check_role(*allocation, wish));

  const uint64_t length = std::min(intent.length, size - intent.offset);
  const uint64_t end = intent.offset + length;
  PageSet ahead;
  if (wish.hot) {
    ahead = PageRange::covering(end, std::min(intent.prefetch_length, size - end));
  } else if (wish.only_prefetches()) {
    const uint64_t wanted = intent.prefetch_length == 0 ? length : intent.prefetch_length;
    ahead = PageRange::covering(intent.offset, std::min(wanted, length));
  }
  return grant(*allocation, wish, PageRange::covering(intent.offset, length),
               ahead.first(kIntentPrefetchPages), intent.priority);
}

Status apply_tile(const memx_runtime_context_t* ctx, const memx_runtime_ws_tile_t& tile) {
  MEMX_ASSIGN(const auto allocation, find_owned(ctx, tile.ptr));
  MEMX_ASSIGN(const Strip current, Strip::of(tile, tile.col_start, tile.col_count));
  if (current.empty()) return {};
  const Wish wish(or_default(tile.flags));
  const uint64_t own_cols = current.width / tile.elem_size;
  const uint64_t next_cols = wish.prefetch ? tile.prefetch_cols : 0;
  MEMX_ASSIGN(const Strip next, Strip::of(tile, tile.col_start + own_cols, next_cols));
  MEMX_ASSIGN(const Strip wider,
              Strip::of(tile, tile.col_start, own_cols + next.width / tile.elem_size));
  MEMX_ASSIGN(const Strip old, Strip::of(tile, tile.retire_col_start, tile.retire_col_count));
  MEMX_TRY(check_role(*allocation, wish));
  if (!old.empty()) MEMX_TRY(check_exit(*allocation, wish.exit));

  const uint64_t size = allocation->size();
  const PageSet pages = current.pages(size);
  // Pages that are about to be hot are spared the round trip through the pool.
  let_go(*allocation, old.pages(size).without(wish.hot ? pages : PageSet()), wish.exit);
  return grant(*allocation, wish, pages, (wish.only_prefetches() ? wider : next).pages(size), 0);
}

}  // namespace

int memx_runtime_context_begin_epoch(memx_runtime_context_t* ctx, uint32_t /*phase*/,
                                     uint64_t hot_budget_bytes) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    context->working_set().set_budget(hot_budget_bytes);
    return {};
  });
}

int memx_runtime_context_end_epoch(memx_runtime_context_t* ctx, int retire) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    context->working_set().end_epoch(retire != 0);
    return {};
  });
}

int memx_runtime_context_apply_ws(memx_runtime_context_t* ctx,
                                  const memx_runtime_ws_intent_t* intents, size_t count) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    for (size_t i = 0; intents != nullptr && i < count; ++i) {
      const memx_runtime_ws_intent_t intent = intents[i];
      if (intent.struct_size != 0 && intent.struct_size < sizeof intent) continue;
      const Status applied = apply_intent(*context, intent);
      if (!applied.ok()) return applied.in(fmt::format("intent {}", i));
    }
    return {};
  });
}

int memx_runtime_context_ws_advance(memx_runtime_context_t* ctx, void* ptr, size_t offset,
                                    size_t length, size_t prefetch_length, uint32_t flags) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    return apply_intent(*context,
                        {0, or_default(flags), ptr, offset, length, prefetch_length, 0, 0});
  });
}

int memx_runtime_context_ws_tile(memx_runtime_context_t* ctx, const memx_runtime_ws_tile_t* tile) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto copy, read_sized(tile, sizeof *tile, "tile"));
    return apply_tile(ctx, copy);
  });
}

int memx_runtime_context_ws_close(memx_runtime_context_t* ctx, void* ptr, uint32_t flags) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto allocation, find_owned(ctx, ptr));
    const Exit exit = Wish(flags).exit;
    MEMX_TRY(check_exit(*allocation, exit));
    allocation->owner()->working_set().close_window(*allocation, exit);
    return {};
  });
}
