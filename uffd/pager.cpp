#include "uffd/pager.h"

#include "core/sys/mapping_limits.h"
#include "uffd/policy/index_share.h"
#include "uffd/wiring.h"

namespace memx {
namespace {

Status check_budget(std::optional<uint64_t> bytes) {
  if (!bytes || *bytes >= kMinimumBudget) return {};
  return fail(EINVAL, "a budget of {} is too small to work in; set MEMX_BUDGET to {} or more",
              format_size(*bytes), format_size(kMinimumBudget));
}

}  // namespace

Result<std::unique_ptr<Pager>> Pager::create(const Settings& settings, MemoryProbe probe,
                                             Clock& clock, Numa numa) {
  MEMX_TRY(check_budget(settings.budget));
  if (sys::kernel_page_size() > kPageSize) {
    return fail(ENOTSUP, "this kernel's pages are {}; memx needs one with pages of {} or less",
                format_size(sys::kernel_page_size()), format_size(kPageSize));
  }
  sys::restrain_malloc_arenas();
  MEMX_ASSIGN(auto backend, FaultBackend::create(settings.faults));
  auto parts = std::make_unique<Wiring>(std::move(backend), settings, std::move(probe), clock,
                                        std::move(numa));
  MEMX_TRY(parts->governor.set_wish(settings.budget));
  if (!settings.spill_dir.empty()) MEMX_TRY(parts->spill.set_directory(settings.spill_dir));
  MEMX_TRY(parts->start_threads());
  parts->slots.secure_addresses(parts->numa.current_node());
  return std::unique_ptr<Pager>(new Pager(std::move(parts)));
}

Pager::Pager(std::unique_ptr<Wiring> parts) : parts_(std::move(parts)) {}

Pager::~Pager() = default;

Result<std::unique_ptr<Space>> Pager::map_image(std::unique_ptr<Image> image, bool writable) {
  const std::string path = image->path();
  const uint64_t limit = parts_->budget.limit();
  image->limit_index(index_share(limit));
  if (image->footprint() > parts_->allotment.most_held(limit)) {
    return fail(ENOMEM, "{}: its tables take {}, too much for the budget of {}; raise MEMX_BUDGET",
                path, format_size(image->footprint()), format_size(limit));
  }
  parts_->disk.forget_latency();
  const uint64_t page_count = image->page_count();
  Result<std::unique_ptr<Space>> space =
      parts_->open_space(parts_->models, page_count, std::move(image), writable);
  MEMX_TRY(space.status().in(path));
  return space;
}

Result<std::unique_ptr<Space>> Pager::map_heap(uint64_t page_count) {
  return parts_->open_space(parts_->heaps, page_count, nullptr, true);
}

uint64_t Pager::room_for_spaces() const {
  const std::optional<sys::MappingLimit> limit = parts_->mapper.address_limit();
  return limit ? limit->room : UINT64_MAX;
}

Status Pager::set_budget(std::optional<uint64_t> bytes) {
  MEMX_TRY(check_budget(bytes));
  Lock lock(parts_->table.mutex());
  if (bytes && parts_->accounts.held_bytes() > parts_->allotment.most_held(*bytes)) {
    return fail(EBUSY, "{} is held, which leaves no room to work in a budget of {}",
                format_size(parts_->accounts.held_bytes()), format_size(*bytes));
  }
  {
    const Unlocked unlocked(lock);
    MEMX_TRY(parts_->governor.set_wish(bytes));
  }
  parts_->upkeep.fit_indexes(lock);
  // The budget is set even if use cannot fall to it.
  (void)parts_->reclaimer.wait_for_room(lock, {.want = Want::kReading});
  return {};
}

Status Pager::set_spill_directory(const std::string& directory) {
  MEMX_TRY(parts_->spill.set_directory(directory));
  const Lock lock(parts_->table.mutex());
  parts_->spiller.forget_failure();
  return {};
}

Status Pager::check_room() {
  const Lock lock(parts_->table.mutex());
  return parts_->reclaimer.check_room();
}

Status Pager::charge_pinned(uint64_t bytes) {
  Lock lock(parts_->table.mutex());
  const uint64_t limit = parts_->budget.limit();
  if (bytes > left_after(parts_->allotment.most_held(limit), parts_->accounts.held_bytes())) {
    return fail(ENOMEM,
                "pinning {} would leave no room to work in the budget of {}; pin less at a time, "
                "or raise MEMX_BUDGET",
                format_size(bytes), format_size(limit));
  }
  // Charged first, so that faults do not take the room as it is made.
  parts_->budget.promise(bytes);
  Status room = parts_->reclaimer.wait_for_room(lock, {});
  if (!room.ok()) refund_pinned(bytes);
  parts_->budget.keep_promise(bytes);
  return room;
}

void Pager::refund_pinned(uint64_t bytes) { parts_->budget.refund(Budget::Use::kPinned, bytes); }

uint64_t Pager::compact() {
  const MustFinish must_finish;
  const uint64_t freed = parts_->pool.compact(90, SIZE_MAX);
  parts_->slots.trim(0);
  return freed;
}

uint64_t Pager::trim() {
  const MustFinish must_finish;
  parts_->pool.compact(90, SIZE_MAX);
  parts_->spill.release_dead_space();
  return parts_->recycler.free_spares();
}

Result<uint64_t> Pager::spill_pool() {
  const MustFinish must_finish;
  uint64_t freed = 0;
  // Bounded, since other threads may keep adding to the pool.
  for (uint64_t left = parts_->pool.spillable_segments(); left > 0;) {
    MEMX_ASSIGN(const size_t written, parts_->spill.write_oldest(8));
    freed += parts_->slots.trim(0);
    left = written == 0 ? 0 : left_after(left, written);
    const Lock lock(parts_->table.mutex());
    parts_->spiller.forget_failure();
  }
  return freed;
}

void Pager::stay_unlocked_through(const std::function<void()>& lock_all) {
  Wiring& parts = *parts_;
  Lock lock(parts.table.mutex());
  // Each time, since another caller may have resumed them.
  for (parts.workers.pause(); parts.table.claims() > 0; parts.workers.pause()) {
    parts.table.wait_for_quiet(lock);
  }
  lock_all();
  for (const auto& [start, region] : parts.table.regions()) sys::unlock(region->bytes());
  parts.slots.unlock_arenas();
  parts.workers.resume();
}

void Pager::unlock_spaces() {
  const Lock lock(parts_->table.mutex());
  for (const auto& [start, region] : parts_->table.regions()) {
    parts_->holds.unlock(*region, region->all_pages());
  }
}

bool Pager::serves_the_kernel() const { return parts_->backend->serves_the_kernel(); }

bool Pager::uses_signals() const { return parts_->backend->runs_are_mappings(); }

PagerStats Pager::stats() const {
  using Use = Budget::Use;
  Wiring& parts = *parts_;
  PagerStats stats{};
  stats.pool = parts.pool.stats();
  stats.fault_backend = parts.backend->name();
  stats.io_engine = parts.disk.engine().kind() == IoEngine::Kind::kUring ? "uring" : "pread";
  stats.disk_read_bytes = parts.disk.bytes_read();
  stats.disk_written_bytes = parts.spill.bytes_written();
  const Commons::Usage commons = parts.sharer.usage();

  const Lock lock(parts.table.mutex());
  parts.allotment.divide();
  const Budget& budget = parts.budget;
  stats.budget_bytes = budget.limit();
  stats.resident_bytes = budget.used(Use::kResident);
  stats.pool_bytes = budget.used(Use::kPool);
  stats.buffer_bytes = budget.used(Use::kBuffers);
  stats.bookkeeping_bytes = budget.used(Use::kBookkeeping);
  stats.pinned_bytes = budget.used(Use::kPinned);
  stats.used_bytes = stats.resident_bytes + stats.pool_bytes + stats.buffer_bytes +
                     stats.bookkeeping_bytes + stats.pinned_bytes;
  stats.peak_used_bytes = std::max(budget.peak(), stats.used_bytes);
  stats.shared_bytes = std::min(commons.shared, stats.used_bytes);
  stats.proportional_bytes = left_after(stats.used_bytes, commons.saved);
  stats.held_bytes = parts.accounts.held_bytes();
  for (const auto& [start, region] : parts.table.regions()) {
    stats.managed_bytes += region->managed_bytes();
    stats.multiplied_bytes +=
        std::min(region->product_frames * kFrameSize, region->managed_bytes());
  }
  stats.faults = parts.counters.faults;
  const Stalls& stalls = parts.table.stalls();
  stats.stall_nanoseconds = stalls.total.count();
  stats.disk_stall_nanoseconds = stalls.on_disk.count();
  stats.waiting_nanoseconds = stalls.any(parts.clock.now()).count();
  stats.stall_histogram = stalls.histogram;
  stats.read_ahead_frames = parts.counters.read_ahead_frames;
  stats.read_ahead_hits = parts.counters.read_ahead_hits;
  stats.evicted_bytes = parts.counters.evicted_bytes;
  stats.overdrafts = parts.counters.overdrafts;
  return stats;
}

void Pager::audit() const {
  const Lock lock(parts_->table.mutex());
  parts_->table.audit();
  parts_->readers.audit(parts_->table);
  parts_->accounts.audit(parts_->table);
  parts_->sweep.audit();
  parts_->pool.audit();
}

}  // namespace memx
