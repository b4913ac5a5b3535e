// Start, stop and contexts.
#include "lib/boundary.h"
#include "lib/runtime/allocation.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"

using namespace memx;
using namespace memx::runtime;

int memx_runtime_init() {
  return guarded([] { return started_heap().status(); }) == 0 ? 0 : -1;
}

void memx_runtime_shutdown() {
  guarded([] {
    shut_down();
    return Status();
  });
}

int memx_runtime_is_active() {
  const NoFork no_fork;
  return current_heap() != nullptr ? 1 : 0;
}

int memx_runtime_owns_pointer(const void* ptr) {
  const NoFork no_fork;
  const auto heap = current_heap();
  return heap != nullptr && heap->find(ptr) != nullptr ? 1 : 0;
}

int memx_runtime_context_create(const char* name, memx_runtime_context_t** out_ctx) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out_ctx, "out_ctx"));
    *out_ctx = nullptr;
    MEMX_TRY(started_heap().status());
    *out_ctx = Context::create(name == nullptr ? "" : name);
    return {};
  });
}

int memx_runtime_context_destroy(memx_runtime_context_t* ctx) {
  return guarded([&] { return Context::destroy(ctx); });
}

int memx_runtime_context_set_quota(memx_runtime_context_t* ctx, uint64_t bytes) {
  return guarded([&]() -> Status {
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    context->set_quota(bytes);
    return {};
  });
}

int memx_runtime_context_get_quota(const memx_runtime_context_t* ctx, uint64_t* out_bytes) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out_bytes, "out_bytes"));
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    *out_bytes = context->stats().quota_bytes;
    return {};
  });
}

int memx_runtime_context_get_stats(const memx_runtime_context_t* ctx,
                                   memx_runtime_context_stats_t* out_stats) {
  return guarded([&]() -> Status {
    MEMX_TRY(check_not_null(out_stats, "out_stats"));
    MEMX_ASSIGN(const auto context, Context::find(ctx));
    *out_stats = context->stats();
    return {};
  });
}
