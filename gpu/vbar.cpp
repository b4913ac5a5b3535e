#include "gpu/vbar.h"

namespace memx::gpu {
namespace {

/// More than any device's address space, and far from overflow.
constexpr uint64_t kLargestVbar = uint64_t{1} << 56;

constinit std::atomic<uint64_t> last_id = 0;

}  // namespace

Result<std::unique_ptr<Vbar>> Vbar::create(std::shared_ptr<Device> device, uint64_t size,
                                           VbarOptions options) {
  if (size == 0) return fail(EINVAL, "a VBAR cannot be empty");
  const Context& context = device->context();
  MEMX_ASSIGN(const uint64_t granularity, PhysicalPage::granularity(context));
  const uint64_t page_size =
      options.page_size != 0 ? options.page_size : round_up(kDefaultVbarPage, granularity);
  if (page_size % granularity != 0) {
    return fail(EINVAL, "a VBAR page of {} bytes is not a multiple of the {} that GPU {} maps",
                page_size, format_size(granularity), context.ordinal());
  }
  const std::string action = fmt::format("reserve {} of addresses on GPU {}",
                                         format_size(std::max(size, page_size)), context.ordinal());
  if (std::max(size, page_size) > kLargestVbar) return system_failure(ENOMEM, action);
  const uint64_t page_count = divide_up(size, page_size);
  auto reservation = Reservation::create(context, page_count, page_size, granularity);
  MEMX_TRY(reservation.status().in(action));
  return std::unique_ptr<Vbar>(new Vbar(std::move(device), {{page_count, page_size},
                                                            ++last_id,
                                                            std::move(options.name),
                                                            size,
                                                            *std::move(reservation)}));
}

Vbar::Vbar(std::shared_ptr<Device> device, VbarRecord record)
    : device_(std::move(device)), vram_(device_->vram()), record_(std::move(record)) {
  prioritize();
}

Vbar::~Vbar() {
  if (in_forked_child()) return;
  // Held until the memory is back, or a fault could find the budget free and the card full.
  const std::lock_guard work(vram_.work_mutex_);
  vram_.edit()->remove(record_);
  for (uint64_t page = 0; page < page_count(); ++page) {
    if (record_.pinned({page, 1})) record_.reservation->used_by_any_stream({page, 1});
  }
  record_.reservation.reset();
}

Result<PageRange> Vbar::pages_of(uint64_t offset, uint64_t size) const {
  MEMX_TRY(check_not_forked());
  if (offset <= record_.size && size <= record_.size - offset)
    return record_.covering(offset, size);
  return fail(EINVAL, "{} bytes at offset {} are not inside a VBAR of {} bytes", size,
              static_cast<int64_t>(offset), record_.size);
}

Result<uint64_t> Vbar::carve(uint64_t size) {
  MEMX_TRY(check_not_forked());
  uint64_t carved = carved_;
  while (true) {
    const uint64_t offset = std::min(round_up(carved, kTensorAlignment), record_.size);
    if (size > record_.size - offset) {
      return fail(ENOMEM, "cannot take {} bytes from a VBAR that has {} of its {} left", size,
                  record_.size - offset, record_.size);
    }
    if (carved_.compare_exchange_weak(carved, offset + size)) return offset;
  }
}

Result<std::optional<Signature>> Vbar::fault(uint64_t offset, uint64_t size) {
  MEMX_ASSIGN(const PageRange range, pages_of(offset, size));
  Signature signature(range.count);
  const std::lock_guard work(vram_.work_mutex_);
  const Watermarks::Need need = vram_.edit()->begin_fault(record_, range);
  if (need == Watermarks::Need::kTemporary) return std::nullopt;
  if (need == Watermarks::Need::kRoom) {
    MEMX_ASSIGN(const bool resident, make_resident(range));
    if (!resident) return std::nullopt;
  }
  for (uint64_t i = 0; i < range.count; ++i) {
    signature[i] = record_.reservation->serial(range.first + i);
  }
  vram_.edit()->pin(record_, range);
  return signature;
}

Result<bool> Vbar::make_resident(PageRange range) {
  MEMX_ASSIGN(const auto entered, device_->context().enter());
  MEMX_ASSIGN(const int64_t room, vram_.clear_room(0));
  if (vram_.edit()->admit(record_, range, room)) {
    std::vector<uint64_t> mapped;
    mapped.reserve(range.count);
    Result<bool> done = map_missing(range, mapped);
    if (done.ok() && *done) return true;
    for (const uint64_t page : mapped) warn_if_failed(vram_.evict(record_, page));
    MEMX_TRY(done.status());
  }
  vram_.edit()->refuse(record_, range);
  MEMX_TRY(vram_.evict_strays());
  return false;
}

Result<bool> Vbar::map_missing(PageRange range, std::vector<uint64_t>& mapped) {
  Vram::Recycler spare{page_size(), record_.missing(range)};
  MEMX_TRY(vram_.evict_strays(&spare));
  for (uint64_t page = range.first; page < range.end(); ++page) {
    if (record_.pages[page].resident) continue;
    while (spare.pages.empty()) {
      Result<PhysicalPage> created = PhysicalPage::create(device_->context(), page_size());
      if (created.ok()) {
        spare.pages.push_back(*std::move(created));
        break;
      }
      // The card's free memory was only an estimate: other processes allocate too.
      if (created.status().code() != ENOMEM) return created.status();
      if (!vram_.edit()->squeeze_for(record_, range, page_size())) return false;
      MEMX_TRY(vram_.evict_strays(&spare));
    }
    const Status status = record_.reservation->map(page, std::move(spare.pages.back()));
    spare.pages.pop_back();
    // A mapping needs device memory too, for page tables.
    if (status.code() == ENOMEM) return false;
    MEMX_TRY(status);
    vram_.edit()->mapped(record_, page);
    mapped.push_back(page);
  }
  return true;
}

Status Vbar::unpin(uint64_t offset, uint64_t size, std::optional<cu::Stream> stream) {
  MEMX_ASSIGN(const PageRange range, pages_of(offset, size));
  if (range.count == 0) return {};
  const std::lock_guard work(vram_.work_mutex_);
  if (!record_.pinned(range)) {
    return fail(EINVAL,
                "{} bytes at offset {} of a VBAR are not pinned; unpin once for each fault that "
                "was not offloaded",
                size, offset);
  }
  if (stream) {
    MEMX_ASSIGN(const auto entered, device_->context().enter());
    MEMX_ASSIGN(const bool capturing, device_->context().is_capturing(*stream));
    if (capturing) {
      return fail(EBUSY,
                  "the stream is capturing a graph, whose replays need the range, so it stays "
                  "pinned; unpin it when the graph will not run again");
    }
    MEMX_TRY(record_.reservation->used_by(range, *stream));
  } else {
    record_.reservation->used_by_any_stream(range);
  }
  vram_.edit()->unpin(record_, range);
  // The pin is gone whatever happens here, and the next need for room takes a stray that is left.
  for (uint64_t page = range.first; page < range.end(); ++page) {
    if (record_.stray(page)) warn_if_failed(vram_.evict(record_, page));
  }
  return {};
}

void Vbar::prioritize() {
  if (in_forked_child()) return;
  const std::lock_guard work(vram_.work_mutex_);
  vram_.edit()->prioritize(record_);
}

void Vbar::deprioritize() {
  if (in_forked_child()) return;
  const std::lock_guard work(vram_.work_mutex_);
  vram_.edit()->deprioritize(record_);
}

void Vbar::set_watermark_limit(uint64_t bytes) {
  if (in_forked_child()) return;
  const std::lock_guard work(vram_.work_mutex_);
  vram_.edit()->set_limit(record_, divide_up(bytes, page_size()));
}

Status Vbar::set_watermark(uint64_t bytes) {
  MEMX_ASSIGN(const auto entered, device_->context().enter());
  const std::lock_guard work(vram_.work_mutex_);
  vram_.edit()->set_watermark(record_, divide_up(bytes, page_size()));
  return vram_.evict_strays();
}

Result<uint64_t> Vbar::free_memory(uint64_t bytes) {
  MEMX_ASSIGN(const auto entered, device_->context().enter());
  const std::lock_guard work(vram_.work_mutex_);
  const uint64_t before = record_.evicted_pages;
  vram_.edit()->give_up(record_, bytes);
  MEMX_TRY(vram_.evict_strays());
  return (record_.evicted_pages - before) * page_size();
}

Result<uint64_t> Vbar::release_pages() {
  MEMX_ASSIGN(const auto entered, device_->context().enter());
  const std::lock_guard work(vram_.work_mutex_);
  vram_.edit()->forget_pressure();
  const uint64_t before = record_.evicted_pages;
  for (uint64_t page = 0; page < page_count(); ++page) {
    if (record_.pages[page].evictable()) MEMX_TRY(vram_.evict(record_, page));
  }
  return (record_.evicted_pages - before) * page_size();
}

VbarSnapshot Vbar::snapshot() const {
  if (in_forked_child()) return {};
  const std::lock_guard records(vram_.records_mutex_);
  return vram_.describe(record_);
}

}  // namespace memx::gpu
