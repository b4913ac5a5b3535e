// The calls of memx.h that concern the whole process.
#include "core/sys/segv.h"
#include "lib/arguments.h"
#include "lib/boundary.h"
#include "lib/process.h"
#include "memx.h"

using memx::check_not_null;
using memx::Status;

namespace {

constexpr size_t kFirstCountersSize = offsetof(memx_counters_t, overdrafts) + sizeof(uint64_t);

memx_counters_t counters_from(const memx::PagerStats& stats) {
  return {.struct_size = sizeof(memx_counters_t),
          .fault_backend = stats.fault_backend,
          .io_engine = stats.io_engine,
          .budget_bytes = stats.budget_bytes,
          .managed_bytes = stats.managed_bytes,
          .used_bytes = stats.used_bytes,
          .resident_bytes = stats.resident_bytes,
          .pool_bytes = stats.pool_bytes,
          .buffer_bytes = stats.buffer_bytes,
          .bookkeeping_bytes = stats.bookkeeping_bytes,
          .held_bytes = stats.held_bytes,
          .spilled_bytes = stats.pool.spilled_bytes,
          .peak_used_bytes = stats.peak_used_bytes,
          .faults = stats.faults,
          .stall_nanoseconds = stats.stall_nanoseconds,
          .disk_read_bytes = stats.disk_read_bytes,
          .disk_written_bytes = stats.disk_written_bytes,
          .evicted_bytes = stats.evicted_bytes,
          .read_ahead_frames = stats.read_ahead_frames,
          .read_ahead_hits = stats.read_ahead_hits,
          .overdrafts = stats.overdrafts,
          .pinned_bytes = stats.pinned_bytes,
          .shared_bytes = stats.shared_bytes,
          .proportional_bytes = stats.proportional_bytes};
}

memx_counters_t counters_before_start() {
  memx_counters_t counters{};
  counters.fault_backend = "";
  counters.io_engine = "";
  return counters;
}

}  // namespace

const char* memx_version() { return MEMX_VERSION; }

int memx_set(const char* name, const char* value) {
  return memx::guarded([&] {
    MEMX_TRY(check_not_null(name, "name"));
    MEMX_TRY(check_not_null(value, "value"));
    return memx::change_setting(name, value);
  });
}

int memx_set_budget(uint64_t bytes) {
  return memx::guarded(
      [&] { return memx::change_setting("budget", bytes == 0 ? "auto" : std::to_string(bytes)); });
}

void memx_restore_fault_handler() { memx::sys::restore_fault_handler(); }

int memx_get_counters(memx_counters_t* counters) {
  return memx::guarded([&]() -> Status {
    MEMX_TRY(check_not_null(counters, "counters"));
    MEMX_ASSIGN(const memx::Pager* pager, memx::running_pager());
    return memx::fill_sized(
        *counters, pager != nullptr ? counters_from(pager->stats()) : counters_before_start(),
        kFirstCountersSize);
  });
}
