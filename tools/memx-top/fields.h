// The figures that JSON and Prometheus both give, under their names there.
#pragma once

#include "core/watch/figures.h"

namespace memx::top {

template <class Struct>
struct Field {
  /// A name that ends in _nanoseconds is given to Prometheus in seconds.
  std::string_view name;
  uint64_t Struct::* member;
  std::string_view help;
  /// It only rises.
  bool is_counter = false;
};

inline constexpr Field<watch::Totals> kTotals[] = {
    {"budget_bytes", &watch::Totals::budget_bytes, "The budget in force."},
    {"reachable_budget_bytes", &watch::Totals::reachable_budget_bytes,
     "The largest budget that the machine and the cgroups have room for; 0 if unknown."},
    {"managed_bytes", &watch::Totals::managed_bytes, "The plain size of models and allocations."},
    {"multiplied_bytes", &watch::Totals::multiplied_bytes,
     "The part of the models that is multiplied from its stored form."},
    {"used_bytes", &watch::Totals::used_bytes, "The memory that counts against the budget."},
    {"shared_bytes", &watch::Totals::shared_bytes,
     "The part of the used memory that other processes have open too."},
    {"proportional_bytes", &watch::Totals::proportional_bytes,
     "The used memory, with only this process's part of what is shared."},
    {"peak_used_bytes", &watch::Totals::peak_used_bytes, "The most that has been used."},
    {"resident_bytes", &watch::Totals::resident_bytes, "The memory of resident pages."},
    {"pool_bytes", &watch::Totals::pool_bytes, "The memory of the compressed pool."},
    {"pool_hole_bytes", &watch::Totals::pool_hole_bytes, "Dead bytes between the pool's pages."},
    {"buffer_bytes", &watch::Totals::buffer_bytes, "The memory of buffers and spare frames."},
    {"bookkeeping_bytes", &watch::Totals::bookkeeping_bytes, "The memory of memx's tables."},
    {"held_bytes", &watch::Totals::held_bytes, "Pages that are held."},
    {"pinned_bytes", &watch::Totals::pinned_bytes, "Host memory that is locked for a GPU."},
    {"spilled_bytes", &watch::Totals::spilled_bytes, "Encoded bytes in the spill file."},

    {"faults", &watch::Totals::faults, "Faults that were served.", true},
    {"stall_nanoseconds", &watch::Totals::stall_nanoseconds, "Stalls, summed over threads.", true},
    {"disk_stall_nanoseconds", &watch::Totals::disk_stall_nanoseconds,
     "Stalls that waited for a read, summed over threads.", true},
    {"waiting_nanoseconds", &watch::Totals::waiting_nanoseconds,
     "Time in which at least one thread was stalled.", true},
    {"disk_read_bytes", &watch::Totals::disk_read_bytes, "Reads of models and the spill file.",
     true},
    {"disk_written_bytes", &watch::Totals::disk_written_bytes, "Writes to the spill file.", true},
    {"evicted_bytes", &watch::Totals::evicted_bytes, "Pages that were taken out of residence.",
     true},
    {"read_ahead_frames", &watch::Totals::read_ahead_frames, "Frames that were read ahead.", true},
    {"read_ahead_hits", &watch::Totals::read_ahead_hits, "Frames that were read ahead and used.",
     true},
    {"overdrafts", &watch::Totals::overdrafts, "Loads that went over the budget.", true},
};

inline constexpr std::pair<std::string_view, uint64_t watch::Split::*> kPlaces[] = {
    {"resident", &watch::Split::resident_bytes},
    {"pool", &watch::Split::pool_bytes},
    {"disk", &watch::Split::disk_bytes},
    {"untouched", &watch::Split::untouched_bytes},
};

/// Those that mean something for that kind of area.
inline std::vector<Field<watch::Area>> fields_of(watch::Area::Kind kind) {
  using watch::Area;
  using AreaField = Field<Area>;
  constexpr AreaField kSize{"size_bytes", &Area::size_bytes, "The plain size."};
  constexpr AreaField kAllocations{"allocations", &Area::allocations, "Live allocations."};
  if (kind == Area::Kind::kModel) return {kSize};
  if (kind == Area::Kind::kLoose) return {kSize, kAllocations};
  if (kind == Area::Kind::kContext) {
    return {
        kSize,
        kAllocations,
        {"quota_bytes", &Area::quota_bytes, "A context's quota; 0 is none."},
        {"quota_refusals", &Area::quota_refusals, "Allocations that the quota has refused.", true}};
  }
  return {kSize,
          {"pinned_bytes", &Area::pinned_bytes, "A VBAR's pages that cannot be evicted."},
          {"device", &Area::device, "A VBAR's GPU, as its process numbers them."},
          {"priority", &Area::priority, "A VBAR's rank on its GPU; 0 is the highest."},
          {"watermark_bytes", &Area::watermark_bytes, "How much of a VBAR may be resident."},
          {"faults", &Area::faults, "Requests to make part of a VBAR resident.", true},
          {"offloaded_faults", &Area::offloaded_faults, "Those that found no room.", true},
          {"evicted_bytes", &Area::evicted_bytes, "What a VBAR has lost to eviction.", true}};
}

}  // namespace memx::top
