#include "gpu/pinned.h"

namespace memx::gpu {
namespace {

/// Memory is locked in whole pages.
uint64_t charge_for(size_t size) { return round_up(size, 4 * kKiB); }

Result<std::byte*> charge_and_allocate(const Context& context, const HostBudget& budget,
                                       size_t size) {
  MEMX_TRY(budget.charge(charge_for(size)));
  void* data = nullptr;
  const Status status = context.call(driver().mem_host_alloc, &data, size, cu::kHostAllocPortable);
  if (status.ok()) return static_cast<std::byte*>(data);
  budget.refund(charge_for(size));
  return status;
}

}  // namespace

Result<PinnedBuffer> PinnedBuffer::allocate(const Context& context, const HostBudget& budget,
                                            size_t size) {
  MEMX_CHECK(size > 0);
  if (size > PTRDIFF_MAX) return fail(ENOMEM, "no address space holds {} bytes", size);
  Result<std::byte*> data = charge_and_allocate(context, budget, size);
  if (data.status().code() == ENOMEM) {
    budget.empty_caches();
    data = charge_and_allocate(context, budget, size);
  }
  if (!data.ok()) return data.status().in(fmt::format("pin {} of memory", format_size(size)));
  return PinnedBuffer(*data, {&context, &budget, size});
}

void PinnedBuffer::Free::operator()(std::byte* data) const {
  if (in_forked_child()) return;
  context->clean_up(driver().mem_free_host, data);
  budget->refund(charge_for(size));
}

}  // namespace memx::gpu
