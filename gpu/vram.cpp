#include "gpu/vram.h"

#include <algorithm>

namespace memx::gpu {
namespace {

uint64_t default_headroom(uint64_t total_bytes) { return std::min(total_bytes / 16, 256 * kMiB); }

int64_t difference(uint64_t a, uint64_t b) { return static_cast<int64_t>(a - b); }

VbarRecord& record_of(Watermarks::Bar* bar) { return *static_cast<VbarRecord*>(bar); }

}  // namespace

void DeviceBuffer::Free::operator()(void* data) const {
  if (!in_forked_child()) vram->free(reinterpret_cast<cu::Address>(data), size);
}

Vram::Vram(const Context& context, uint64_t total_bytes)
    : context_(context),
      total_bytes_(total_bytes),
      budget_bytes_(total_bytes),
      headroom_bytes_(default_headroom(total_bytes)) {}

Result<DeviceBuffer> Vram::allocate(size_t size) {
  MEMX_CHECK(size > 0);
  MEMX_ASSIGN(const auto entered, context_.enter());
  const std::lock_guard work(work_mutex_);
  MEMX_TRY(evict_strays());
  MEMX_ASSIGN(const MemoryInfo card, context_.memory_info());
  const int64_t most = std::min(room_in_budget(), static_cast<int64_t>(card.free_bytes)) +
                       static_cast<int64_t>(policy_.evictable_bytes());
  if (size > total_bytes_ || static_cast<int64_t>(size) > most) {
    return fail(ENOMEM,
                "cannot allocate {} on GPU {}: its budget is {} and {} of the card is free, which "
                "leaves {} after evicting every page that can go",
                format_size(size), context_.ordinal(), format_size(budget_bytes_),
                format_size(card.free_bytes), format_size(std::max<int64_t>(most, 0)));
  }
  // Made first, so that nothing can throw once the driver has given the block.
  auto record = decltype(allocations_){{0, size}}.extract(0);
  MEMX_TRY(clear_room(size).status());
  cu::Address address = 0;
  while (true) {
    const Status status = driver().mem_alloc(&address, size);
    if (status.ok()) break;
    // The driver rounds sizes up, and other processes allocate too.
    if (status.code() != ENOMEM || !edit()->squeeze(1)) {
      return status.in(fmt::format("allocate {} on GPU {}", format_size(size), context_.ordinal()));
    }
    MEMX_TRY(evict_strays());
  }
  const std::lock_guard records(records_mutex_);
  record.key() = address;
  allocations_.insert(std::move(record));
  allocated_bytes_ += size;
  return DeviceBuffer(address, {this, size});
}

void Vram::free(cu::Address address, size_t size) {
  const std::lock_guard work(work_mutex_);
  context_.clean_up(driver().mem_free, address);
  const std::lock_guard records(records_mutex_);
  allocations_.erase(address);
  allocated_bytes_ -= size;
}

Result<uint64_t> Vram::make_room(uint64_t bytes) {
  MEMX_ASSIGN(const auto entered, context_.enter());
  const std::lock_guard work(work_mutex_);
  const uint64_t before = policy_.resident_bytes();
  MEMX_TRY(evict_strays());
  // Memory that somebody else allocates is outside the budget.
  MEMX_ASSIGN(const MemoryInfo card, context_.memory_info());
  edit()->squeeze(left_after(std::min(bytes, total_bytes_) + headroom_bytes_, card.free_bytes));
  MEMX_TRY(evict_strays());
  return before - policy_.resident_bytes();
}

Status Vram::set_budget(std::optional<uint64_t> bytes) {
  return set_bound(budget_bytes_, bytes.value_or(total_bytes_));
}

Status Vram::set_headroom(std::optional<uint64_t> bytes) {
  return set_bound(headroom_bytes_, bytes.value_or(default_headroom(total_bytes_)));
}

Status Vram::set_bound(uint64_t& bound, uint64_t bytes) {
  MEMX_ASSIGN(const auto entered, context_.enter());
  const std::lock_guard work(work_mutex_);
  {
    const std::lock_guard records(records_mutex_);
    bound = std::min(bytes, total_bytes_);
    policy_.forget_pressure();
  }
  return clear_room(0).status();
}

void Vram::reset_watermark_limits() {
  if (in_forked_child()) return;
  const std::lock_guard work(work_mutex_);
  for (Watermarks::Bar* bar : policy_.bars()) edit()->set_limit(*bar, 0);
}

Status Vram::check_usable(cu::Address address, uint64_t size) const {
  MEMX_TRY(check_not_forked());
  if (address == 0 || size > UINT64_MAX - address) {
    return fail(EINVAL, "{} bytes at {:#x} are not device memory", size, address);
  }
  const auto past_the_end = [&](std::string_view what, uint64_t whole) {
    return fail(EINVAL, "{} bytes at {:#x} run past the end of {} of {} bytes", size, address, what,
                whole);
  };
  const std::lock_guard records(records_mutex_);
  for (Watermarks::Bar* bar : policy_.bars()) {
    const VbarRecord& vbar = record_of(bar);
    const uint64_t offset = address - vbar.reservation->base();
    if (offset >= vbar.pages.size() * vbar.page_size) continue;
    if (size > left_after(vbar.size, offset)) return past_the_end("a VBAR", vbar.size);
    if (vbar.pinned(vbar.covering(offset, size))) return {};
    return fail(EINVAL, "{} bytes at offset {} of a VBAR are not pinned; fault them first", size,
                offset);
  }
  if (const auto next = allocations_.upper_bound(address); next != allocations_.begin()) {
    const auto [start, length] = *std::prev(next);
    const uint64_t offset = address - start;
    if (offset < length && size > length - offset) return past_the_end("an allocation", length);
  }
  return {};
}

DeviceSnapshot Vram::snapshot() const {
  const std::lock_guard records(records_mutex_);
  DeviceSnapshot device{.ordinal = context_.ordinal(),
                        .budget_bytes = budget_bytes_,
                        .headroom_bytes = headroom_bytes_,
                        .mapped_bytes = policy_.resident_bytes(),
                        .allocated_bytes = allocated_bytes_,
                        .vbars = {}};
  for (Watermarks::Bar* bar : policy_.bars()) device.vbars.push_back(describe(record_of(bar)));
  return device;
}

VbarSnapshot Vram::describe(const VbarRecord& vbar) const {
  VbarSnapshot seen{.id = vbar.id,
                    .name = vbar.name,
                    .size_bytes = vbar.size,
                    .page_bytes = vbar.page_size,
                    .rank = policy_.rank(vbar),
                    .watermark_pages = vbar.watermark,
                    .limit_pages = vbar.limit,
                    .pages = {},
                    .faults = vbar.faults,
                    .offloaded_faults = vbar.offloaded_faults,
                    .evicted_pages = vbar.evicted_pages};
  seen.pages.reserve(vbar.pages.size());
  for (const Watermarks::Page& page : vbar.pages) {
    seen.resident_pages += page.resident ? 1 : 0;
    seen.pinned_pages += page.pins > 0 ? 1 : 0;
    seen.pages.push_back(page.pins > 0   ? kPageResident | kPagePinned
                         : page.resident ? kPageResident
                                         : 0);
  }
  return seen;
}

int64_t Vram::room_in_budget() const {
  return difference(budget_bytes_, policy_.resident_bytes() + allocated_bytes_);
}

Result<int64_t> Vram::room() const {
  MEMX_ASSIGN(const MemoryInfo card, context_.memory_info());
  return std::min(room_in_budget(), difference(card.free_bytes, headroom_bytes_));
}

Status Vram::evict(VbarRecord& vbar, uint64_t page, Recycler* recycler) {
  MEMX_ASSIGN(PhysicalPage memory, vbar.reservation->unmap(page));
  edit()->evicted(vbar, page);
  if (recycler != nullptr && recycler->page_size == vbar.page_size &&
      recycler->pages.size() < recycler->wanted) {
    recycler->pages.push_back(std::move(memory));
  }
  return {};
}

Status Vram::evict_strays(Recycler* recycler) {
  for (Watermarks::Bar* bar : policy_.bars()) {
    for (uint64_t page = bar->watermark; page < bar->pages.size(); ++page) {
      if (bar->stray(page)) MEMX_TRY(evict(record_of(bar), page, recycler));
    }
  }
  return {};
}

Result<int64_t> Vram::clear_room(uint64_t bytes) {
  MEMX_TRY(evict_strays());
  MEMX_ASSIGN(const int64_t before, room());
  const int64_t shortfall = static_cast<int64_t>(bytes) - before;
  if (shortfall <= 0 || !edit()->squeeze(shortfall)) return before;
  MEMX_TRY(evict_strays());
  return room();
}

}  // namespace memx::gpu
