#include "gpu/reservation.h"

#include <algorithm>
#include <atomic>
#include <bit>

namespace memx::gpu {
namespace {

constinit std::atomic<uint64_t> last_serial = 0;

cu::Location location_of(const Context& context) { return {.id = context.ordinal()}; }

}  // namespace

Result<uint64_t> PhysicalPage::granularity(const Context& context) {
  MEMX_ASSIGN(const int supported, context.attribute(cu::kVirtualMemorySupported));
  if (supported == 0) {
    return fail(ENOTSUP, "GPU {} has no virtual memory management, which VBARs need",
                context.ordinal());
  }
  const cu::AllocationProperties properties{.location = location_of(context)};
  size_t bytes = 0;
  MEMX_TRY(
      context.call(driver().mem_get_granularity, &bytes, &properties, cu::kGranularityMinimum));
  return bytes;
}

Result<PhysicalPage> PhysicalPage::create(const Context& context, uint64_t size) {
  const cu::AllocationProperties properties{.location = location_of(context)};
  cu::Handle handle = 0;
  MEMX_TRY(context.call(driver().mem_create, &handle, size, &properties, 0U));
  return PhysicalPage(context, handle);
}

PhysicalPage::~PhysicalPage() {
  if (context_ != nullptr) context_->clean_up(driver().mem_release, handle_);
}

Result<std::unique_ptr<Reservation>> Reservation::create(const Context& context,
                                                         uint64_t page_count, uint64_t page_size,
                                                         uint64_t granularity) {
  std::unique_ptr<Reservation> made(new Reservation(context, page_size));
  const uint64_t size = page_count * page_size;
  const uint64_t alignment = std::has_single_bit(granularity) ? granularity : 0;
  MEMX_TRY(context.call(driver().mem_address_reserve, &made->base_, size, alignment, 0U, 0U));
  made->size_ = size;
  made->pages_.resize(page_count);
  return made;
}

Reservation::~Reservation() {
  for (uint64_t page = 0; page < pages_.size(); ++page) {
    // Nobody else can try again.
    if (!pages_[page].memory || unmap(page).ok()) continue;
    if (const Status status = unmap(page).status(); !status.ok()) {
      // Work may still be using the pages, so they stay.
      warn_if_failed(status.in("a VBAR's memory is lost until the process ends"));
      return;
    }
  }
  if (size_ > 0) context_.clean_up(driver().mem_address_free, base_, size_);
}

Status Reservation::map(uint64_t page, PhysicalPage memory) {
  MEMX_ASSIGN(const auto entered, context_.enter());
  MEMX_TRY(driver().mem_map(address_of(page), page_size_, 0, memory.handle(), 0));
  const cu::Access access{.location = location_of(context_)};
  if (Status status = driver().mem_set_access(address_of(page), page_size_, &access, 1);
      !status.ok()) {
    warn_if_failed(driver().mem_unmap(address_of(page), page_size_));
    return status;
  }
  pages_[page].memory.emplace(std::move(memory));
  pages_[page].serial = ++last_serial;
  return {};
}

Result<PhysicalPage> Reservation::unmap(uint64_t page) {
  MEMX_ASSIGN(const auto entered, context_.enter());
  MEMX_TRY(wait_for(page));
  MEMX_TRY(driver().mem_unmap(address_of(page), page_size_));
  PhysicalPage memory = *std::move(pages_[page].memory);
  pages_[page].memory.reset();
  return memory;
}

template <class Test>
Status Reservation::retire(Test is_over) {
  for (size_t i = uses_.size(); i-- > 0;) {
    MEMX_ASSIGN(const bool over, is_over(uses_[i]));
    if (!over) continue;
    idle_events_.push_back(std::move(uses_[i].end));
    std::swap(uses_[i], uses_.back());
    uses_.pop_back();
  }
  return {};
}

Status Reservation::used_by(PageRange range, cu::Stream stream) {
  if (uses_.size() >= retire_at_) {
    MEMX_TRY(retire([](const Use& use) { return use.end.reached(); }));
    retire_at_ = std::max(kFewestToRetire, 2 * uses_.size());
  }
  if (idle_events_.empty()) {
    MEMX_ASSIGN(Event event, Event::create(context_));
    idle_events_.push_back(std::move(event));
  }
  Event end = std::move(idle_events_.back());
  idle_events_.pop_back();
  MEMX_TRY(end.record(stream));
  uses_.push_back({range, std::move(end)});
  return {};
}

void Reservation::used_by_any_stream(PageRange range) {
  for (uint64_t page = range.first; page < range.end(); ++page) {
    pages_[page].used_by_any_stream = true;
  }
}

Status Reservation::wait_for(uint64_t page) {
  if (pages_[page].used_by_any_stream) {
    MEMX_TRY(context_.synchronize());
    for (Page& each : pages_) each.used_by_any_stream = false;
  }
  return retire([page](const Use& use) -> Result<bool> {
    if (page < use.range.first || page >= use.range.end()) return false;
    MEMX_TRY(use.end.synchronize());
    return true;
  });
}

}  // namespace memx::gpu
