#include "uffd/pager.h"

#include "core/sys/mapping_limits.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

Status check_budget(std::optional<uint64_t> bytes) {
  if (!bytes || *bytes >= kMinimumBudget) return {};
  return fail(EINVAL, "a budget of {} is too small to work in; set MEMX_BUDGET to {} or more",
              format_size(*bytes), format_size(kMinimumBudget));
}

// What the settings leave for regions, once slots, buffers and malloc have what they need.
std::optional<sys::MappingLimit> region_limit(const Machinery& machinery) {
  const bool all_writable = machinery.backend->mappings() == nullptr;
  std::optional<sys::MappingLimit> limit =
      all_writable ? sys::tightest_limit() : sys::address_limit();
  const uint64_t to_work = (2 + std::min(machinery.cores, 16U)) * (32 * kMiB);
  if (limit) limit->room = left_after(limit->room, to_work + sys::malloc_arena_share());
  return limit;
}

Result<std::unique_ptr<Space>> map(Machinery& machinery, uint64_t page_count,
                                   std::unique_ptr<Image> image, bool writable) {
  constexpr uint64_t kMostPages = uint64_t{AccessOrder::kNoFrame - 1} * kPagesPerFrame;
  const uint64_t size =
      round_up(std::clamp<uint64_t>(page_count, 1, kMostPages) * kPageSize, kFrameSize);
  if (const auto limit = region_limit(machinery); limit && size > limit->room) {
    return fail(ENOMEM, "needs {} of addresses, but {} leaves {} beside those that memx works in",
                format_size(size), limit->setting, format_size(limit->room));
  }
  MEMX_ASSIGN(sys::Mapping mapping,
              sys::Mapping::create(size, kFrameSize, sys::Mapping::Access::kNone));
  const MustFinish must_finish;
  MEMX_TRY(machinery.backend->serve(mapping.bytes(), writable));
  const MapCount* mappings = machinery.backend->mappings();
  const uint64_t most_runs = mappings != nullptr ? 1 + mappings->limit() / 8 : UINT64_MAX;

  const Lock lock(machinery.mutex);
  auto region = std::make_shared<Region>(++machinery.last_region_number, std::move(mapping),
                                         std::move(image), writable, most_runs);
  machinery.regions[region->bytes().data()] = region;
  if (!region->is_heap()) machinery.residency.add_model(*region);
  machinery.residency.recharge(*region);
  machinery.keeper.wake_by(Clock::now() + std::chrono::seconds(1));
  return std::make_unique<Space>(machinery, std::move(region));
}

}  // namespace

Result<std::unique_ptr<Pager>> Pager::create(const Settings& settings, MemoryProbe probe) {
  MEMX_TRY(check_budget(settings.budget));
  if (sys::kernel_page_size() > kPageSize) {
    return fail(ENOTSUP, "this kernel's pages are {}; memx needs one with pages of {} or less",
                format_size(sys::kernel_page_size()), format_size(kPageSize));
  }
  sys::restrain_malloc_arenas();
  MEMX_ASSIGN(auto backend, FaultBackend::create(settings.faults));
  auto machinery = std::make_unique<Machinery>(std::move(backend), settings, std::move(probe));
  MEMX_TRY(machinery->governor.set_wish(settings.budget));
  if (!settings.spill_dir.empty()) MEMX_TRY(machinery->spill.set_directory(settings.spill_dir));
  MEMX_TRY(machinery->start_threads());
  return std::unique_ptr<Pager>(new Pager(std::move(machinery)));
}

Pager::Pager(std::unique_ptr<Machinery> machinery) : machinery_(std::move(machinery)) {}

Pager::~Pager() = default;

Result<std::unique_ptr<Space>> Pager::map_image(std::unique_ptr<Image> image, bool writable) {
  const std::string path = image->path();
  const uint64_t limit = machinery_->budget.limit();
  if (image->footprint() > machinery_->most_held(limit)) {
    return fail(ENOMEM, "{}: its tables take {}, too much for the budget of {}; raise MEMX_BUDGET",
                path, format_size(image->footprint()), format_size(limit));
  }
  const uint64_t page_count = image->page_count();
  Result<std::unique_ptr<Space>> space = map(*machinery_, page_count, std::move(image), writable);
  MEMX_TRY(space.status().in(path));
  return space;
}

Result<std::unique_ptr<Space>> Pager::map_heap(uint64_t page_count) {
  return map(*machinery_, page_count, nullptr, true);
}

uint64_t Pager::room_for_spaces() const {
  const std::optional<sys::MappingLimit> limit = region_limit(*machinery_);
  return limit ? limit->room : UINT64_MAX;
}

Status Pager::set_budget(std::optional<uint64_t> bytes) {
  MEMX_TRY(check_budget(bytes));
  Lock lock(machinery_->mutex);
  if (bytes && machinery_->held_bytes > machinery_->most_held(*bytes)) {
    return fail(EBUSY, "{} is held, which leaves no room to work in a budget of {}",
                format_size(machinery_->held_bytes), format_size(*bytes));
  }
  {
    const Unlocked unlocked(lock);
    MEMX_TRY(machinery_->governor.set_wish(bytes));
  }
  // The budget is set even if use cannot fall to it.
  (void)machinery_->reclaimer.wait_for_room(lock, {.frame_on = {}, .want = Want::kReading});
  return {};
}

Status Pager::set_spill_directory(const std::string& directory) {
  MEMX_TRY(machinery_->spill.set_directory(directory));
  const Lock lock(machinery_->mutex);
  machinery_->reclaimer.forget_spill_failure();
  return {};
}

Status Pager::check_room() {
  const Lock lock(machinery_->mutex);
  return machinery_->reclaimer.check_room();
}

Status Pager::charge_pinned(uint64_t bytes) {
  Lock lock(machinery_->mutex);
  const uint64_t limit = machinery_->budget.limit();
  if (bytes > left_after(machinery_->most_held(limit), machinery_->held_bytes)) {
    return fail(ENOMEM,
                "pinning {} would leave no room to work in the budget of {}; pin less at a time, "
                "or raise MEMX_BUDGET",
                format_size(bytes), format_size(limit));
  }
  // Charged first, so that faults do not take the room as it is made.
  machinery_->budget.promise(bytes);
  Status room = machinery_->reclaimer.wait_for_room(lock, {});
  if (!room.ok()) refund_pinned(bytes);
  machinery_->budget.keep_promise(bytes);
  return room;
}

void Pager::refund_pinned(uint64_t bytes) {
  machinery_->budget.refund(Budget::Use::kPinned, bytes);
}

uint64_t Pager::compact() {
  const MustFinish must_finish;
  const uint64_t freed = machinery_->pool.compact(90, SIZE_MAX);
  machinery_->slots.trim(0);
  return freed;
}

uint64_t Pager::trim() {
  const MustFinish must_finish;
  machinery_->pool.compact(90, SIZE_MAX);
  machinery_->spill.release_dead_space();
  return machinery_->slots.trim(0) + machinery_->buffers.trim();
}

Result<uint64_t> Pager::spill_pool() {
  const MustFinish must_finish;
  uint64_t freed = 0;
  // Bounded, since other threads may keep adding to the pool.
  for (uint64_t left = machinery_->pool.spillable_segments(); left > 0;) {
    MEMX_ASSIGN(const size_t written, machinery_->spill.write_oldest(8));
    freed += machinery_->slots.trim(0);
    left = written == 0 ? 0 : left_after(left, written);
    const Lock lock(machinery_->mutex);
    machinery_->reclaimer.forget_spill_failure();
  }
  return freed;
}

bool Pager::serves_the_kernel() const { return machinery_->backend->serves_the_kernel(); }

bool Pager::uses_signals() const { return machinery_->backend->mappings() != nullptr; }

PagerStats Pager::stats() const {
  using Use = Budget::Use;
  Machinery& machinery = *machinery_;
  PagerStats stats{};
  stats.pool = machinery.pool.stats();
  stats.fault_backend = machinery.backend->name();
  stats.io_engine = machinery.io->kind() == IoEngine::Kind::kUring ? "uring" : "pread";
  stats.disk_read_bytes = machinery.disk_read_bytes;
  stats.disk_written_bytes = machinery.spill.bytes_written();

  const Lock lock(machinery.mutex);
  machinery.divide_budget(Clock::now());
  const Budget& budget = machinery.budget;
  stats.budget_bytes = budget.limit();
  stats.resident_bytes = budget.used(Use::kResident);
  stats.pool_bytes = budget.used(Use::kPool);
  stats.buffer_bytes = budget.used(Use::kBuffers);
  stats.bookkeeping_bytes = budget.used(Use::kBookkeeping);
  stats.pinned_bytes = budget.used(Use::kPinned);
  stats.used_bytes = stats.resident_bytes + stats.pool_bytes + stats.buffer_bytes +
                     stats.bookkeeping_bytes + stats.pinned_bytes;
  stats.peak_used_bytes = std::max(budget.peak(), stats.used_bytes);
  stats.held_bytes = machinery.held_bytes;
  for (const auto& [start, region] : machinery.regions)
    stats.managed_bytes += region->managed_bytes();
  stats.faults = machinery.counters.faults;
  stats.stall_nanoseconds = machinery.stalls.total.count();
  stats.disk_stall_nanoseconds = machinery.stalls.on_disk.count();
  stats.waiting_nanoseconds = machinery.stalls.any(Clock::now()).count();
  stats.stall_histogram = machinery.stalls.histogram;
  stats.read_ahead_frames = machinery.counters.read_ahead_frames;
  stats.read_ahead_hits = machinery.counters.read_ahead_hits;
  stats.evicted_bytes = machinery.counters.evicted_bytes;
  stats.overdrafts = machinery.counters.overdrafts;
  return stats;
}

}  // namespace memx
