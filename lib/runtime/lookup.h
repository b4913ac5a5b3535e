// From the handles, pointers and ranges that callers pass to allocations and their pages.
#pragma once

#include "lib/runtime/allocation.h"

namespace memx::runtime {

/// The allocation that starts at `ptr`. Fails with `foreign_code` outside the runtime's addresses,
/// and with EINVAL for any other pointer. A null `owner` stands for any owner, or none.
Result<std::shared_ptr<Allocation>> find_allocation(const Context* owner, const void* ptr,
                                                    int foreign_code = EINVAL);
/// For calls that take a context.
Result<std::shared_ptr<Allocation>> find_owned(const memx_runtime_context_t* ctx, const void* ptr);

/// For an empty range: a pointer has to be the runtime's, but need not be an allocation.
Status check_not_foreign(const void* ptr, int foreign_code);

/// EINVAL unless the bytes lie inside the allocation. An empty range lies anywhere.
Result<PageRange> pages_of(const Allocation& allocation, uint64_t offset, uint64_t length);

/// EINVAL if the role is unknown.
Status require_tensor(const Allocation& allocation);

/// The arguments of a call that acts on a range.
struct RangeCall {
  /// Nothing for the calls that take no context.
  std::optional<const memx_runtime_context_t*> ctx;
  const void* ptr;
  uint64_t offset;
  uint64_t length;
  int foreign_code = EINVAL;
};

/// Checks the arguments and, unless the range is empty, runs `action` on its pages.
int on_range(const RangeCall& call,
             const std::function<Status(Allocation&, PageRange)>& action) noexcept;

}  // namespace memx::runtime
