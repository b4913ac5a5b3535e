// The calls of memx.h that act on allocations: sleep, wake and holds.
#include "lib/boundary.h"
#include "lib/include/memx.h"
#include "lib/process.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"
#include "lib/runtime/lookup.h"

using namespace memx;
using namespace memx::runtime;

namespace {

using Action = std::function<Status(Space&, PageRange)>;

Status for_each_allocation(const memx_runtime_context_t* handle, const Action& action) {
  MEMX_ASSIGN(const auto context, Context::find(handle));
  const auto heap = current_heap();
  if (heap == nullptr) return {};
  for (const auto& listed : heap->allocations()) {
    const auto allocation = listed.lock();
    if (allocation == nullptr || allocation->owner() != context) continue;
    MEMX_TRY(action(heap->space(), allocation->in_heap()));
  }
  return {};
}

Status on_bytes(const void* data, size_t size, const Action& action) {
  MEMX_TRY(running_pager().status());
  MEMX_TRY(check_not_null(data, "data"));
  auto allocation = find_usable(data);
  // An empty range may sit at an allocation's very end.
  if (!allocation && size == 0) allocation = find_usable(static_cast<const char*>(data) - 1);
  if (allocation == nullptr) return fail(EINVAL, "{} is not inside a managed allocation", data);
  if (size == 0) return {};
  MEMX_ASSIGN(const PageRange pages, pages_of(*allocation, allocation->offset_of(data), size));
  return action(allocation->space(), allocation->in_heap(pages));
}

/// `visit` applies an action to the pages that are to sleep.
Status put_to_sleep(uint32_t depth, const std::function<Status(const Action&)>& visit) {
  MEMX_ASSIGN(const Space::Depth parsed, read_sleep_depth<Space::Depth>(depth));
  MEMX_TRY(visit([parsed](Space& space, PageRange pages) {
    space.sleep(pages, parsed);
    return Status();
  }));
  MEMX_ASSIGN(Pager* const pager, process_pager());
  Status spilled = parsed == Space::Depth::kDisk ? pager->spill_pool().status() : Status();
  pager->trim();
  return spilled;
}

}  // namespace

int memx_context_sleep(memx_runtime_context_t* context, uint32_t depth) {
  const auto visit = [&](const Action& action) { return for_each_allocation(context, action); };
  return guarded([&] { return put_to_sleep(depth, visit); });
}

int memx_context_wake(memx_runtime_context_t* context) {
  return guarded([&] { return for_each_allocation(context, &Space::wake); });
}

int memx_sleep(const void* data, size_t size, uint32_t depth) {
  const auto visit = [&](const Action& action) { return on_bytes(data, size, action); };
  return guarded([&] { return put_to_sleep(depth, visit); });
}

int memx_wake(const void* data, size_t size) {
  return guarded([&] { return on_bytes(data, size, &Space::wake); });
}

int memx_hold(const void* data, size_t size) {
  return guarded([&] { return on_bytes(data, size, &Space::hold); });
}

int memx_release(const void* data, size_t size) {
  return guarded([&] { return on_bytes(data, size, &Space::release); });
}
