#include "lib/runtime/lookup.h"

#include "lib/boundary.h"
#include "lib/process.h"
#include "lib/runtime/arguments.h"
#include "lib/runtime/lifecycle.h"

namespace memx::runtime {
namespace {

Result<std::shared_ptr<Heap>> heap_around(const void* ptr, int foreign_code) {
  MEMX_TRY(running_pager().status());
  MEMX_TRY(check_not_null(ptr, "ptr"));
  std::shared_ptr<Heap> heap = current_heap();
  if (heap != nullptr && heap->contains(ptr)) return heap;
  return fail(foreign_code, "{} is not managed memory{}", ptr,
              heap == nullptr ? ": the runtime is not running" : "");
}

}  // namespace

Result<std::shared_ptr<Allocation>> find_allocation(const Context* owner, const void* ptr,
                                                    int foreign_code) {
  MEMX_ASSIGN(const auto heap, heap_around(ptr, foreign_code));
  std::shared_ptr<Allocation> found = heap->find(ptr);
  if (found == nullptr) return fail(EINVAL, "{} has been freed, or was never allocated", ptr);
  if (found->data() != ptr) {
    return fail(EINVAL, "{} is {} bytes into an allocation; pass its start", ptr,
                found->offset_of(ptr));
  }
  if (owner != nullptr && found->owner().get() != owner) {
    return fail(EINVAL, "{} does not belong to context \"{}\"", ptr, owner->name());
  }
  return found;
}

Result<std::shared_ptr<Allocation>> find_owned(const memx_runtime_context_t* ctx, const void* ptr) {
  MEMX_ASSIGN(const auto context, Context::find(ctx));
  return find_allocation(context.get(), ptr);
}

Status check_not_foreign(const void* ptr, int foreign_code) {
  return heap_around(ptr, foreign_code).status();
}

Result<PageRange> pages_of(const Allocation& allocation, uint64_t offset, uint64_t length) {
  if (length == 0) return PageRange();
  if (offset > allocation.size() || length > allocation.size() - offset) {
    return fail(EINVAL, "{} bytes at offset {} do not lie inside an allocation of {} bytes", length,
                offset, allocation.size());
  }
  return PageRange::covering(offset, length);
}

Status require_tensor(const Allocation& allocation) {
  if (allocation.role() != MEMX_TENSOR_ROLE_UNKNOWN) return {};
  return fail(EINVAL, "{} has no tensor role; give it one in memx_runtime_context_malloc_tensor()",
              static_cast<const void*>(allocation.data()));
}

int on_range(const RangeCall& call,
             const std::function<Status(Allocation&, PageRange)>& action) noexcept {
  return guarded([&]() -> Status {
    std::shared_ptr<Context> owner;
    if (call.ctx) {
      MEMX_ASSIGN(owner, Context::find(*call.ctx));
    }
    if (call.length == 0) return check_not_foreign(call.ptr, call.foreign_code);
    MEMX_ASSIGN(const auto allocation, find_allocation(owner.get(), call.ptr, call.foreign_code));
    MEMX_ASSIGN(const PageRange pages, pages_of(*allocation, call.offset, call.length));
    return action(*allocation, pages);
  });
}

}  // namespace memx::runtime
