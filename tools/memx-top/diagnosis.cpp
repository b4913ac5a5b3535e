#include "tools/memx-top/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/memx-top/line.h"

namespace memx::top {
namespace {

using Level = Diagnosis::Level;

/// Up to whole MiB, tenths of a GiB, whole GiB from ten on, and likewise for TiB.
uint64_t round_up_for_people(uint64_t bytes) {
  uint64_t unit = kMiB;
  while (bytes > 999 * unit && unit < 1024 * kGiB) unit *= 1024;
  if (unit == kMiB || bytes >= 10 * unit) return round_up(bytes, unit);
  return std::max<uint64_t>(divide_up(bytes * 10, unit), 10) * unit / 10;
}

std::string cure(const watch::Totals& totals, const Rates& rates) {
  const uint64_t needed = sufficient_budget(totals, rates.growing);
  if (needed <= totals.budget_bytes) return "it all fits, but was idle or is new";
  if (totals.reachable_budget_bytes != 0 && needed > totals.reachable_budget_bytes) {
    return fmt::format("it needs {}, but can get only {}", size_text(needed),
                       size_text(totals.reachable_budget_bytes));
  }
  return fmt::format("a budget of {} would end that", size_text(needed));
}

Diagnosis explain_stalls(const watch::Totals& totals, const Rates& rates) {
  const Level level = rates.stalled >= kSevereStall ? Level::kBad : Level::kSlow;
  const auto waiting = [&](std::string_view cause, double share) {
    return Diagnosis{level, fmt::format("waiting {} {} of the time: {}", cause, percent_text(share),
                                        cure(totals, rates))};
  };
  if (rates.stalled_on_disk >= rates.stalled / 2) return waiting("on disk", rates.stalled_on_disk);
  // A writer that waits for the spill file is not waiting for a read.
  if (rates.written_bytes > rates.read_bytes) return waiting("on spilling", rates.stalled);
  if (rates.growing && rates.read_bytes == 0) return waiting("for new memory", rates.stalled);
  const bool decodes = compression_ratio(totals.split) > 1.02;
  return waiting(decodes ? "on decoding" : "for pages", rates.stalled);
}

Diagnosis explain_offloading(const std::vector<watch::Area>& areas, double share) {
  uint64_t shut_out = 0;
  for (const watch::Area& area : areas) {
    if (area.offloaded_faults > 0) shut_out += left_after(area.size_bytes, area.watermark_bytes);
  }
  std::string text =
      fmt::format("{} of its VBAR faults find no room on the GPU", percent_text(share));
  if (shut_out > 0) text += fmt::format(": {} is above the watermarks", size_text(shut_out));
  return {share >= kSevereStall ? Level::kBad : Level::kSlow, text};
}

}  // namespace

uint64_t sufficient_budget(const watch::Totals& totals, bool growing) {
  const uint64_t allocated = left_after(totals.managed_bytes, totals.model_bytes);
  const uint64_t heap = growing ? allocated : totals.touched_heap_bytes;
  // The packed form takes a little over three quarters.
  const uint64_t pages = left_after(totals.model_bytes, totals.multiplied_bytes / 25 * 6) + heap;
  // A model is resident in whole frames. A restored page keeps its copy in the pool, which is
  // spilled only once it is a quarter of the two together.
  const uint64_t data = pages + totals.model_count * kFrameSize + heap / 3;
  // A large heap that passes through the ring goes on doing so until it fits beside the ring.
  constexpr uint64_t kRingPerReader = 38 * kMiB;
  const uint64_t ring =
      heap < data / 8
          ? 0
          : std::max(std::min(data / 3, totals.core_count * kRingPerReader), kRingPerReader);
  // Tables grow with what is resident, and the frames kept free for decoders with the budget.
  const uint64_t tables = totals.bookkeeping_bytes + pages / 256;
  const uint64_t reserve =
      totals.node_count * std::min<uint64_t>((data + ring) / 48 + 2 * kFrameSize, 128 * kMiB);
  constexpr uint64_t kRoomToLoad = 4 * kFrameSize;
  return round_up_for_people(data + ring + tables + reserve + totals.pinned_bytes + kRoomToLoad);
}

Diagnosis diagnose(const Process& process, const Machine& machine) {
  if (process.state == Process::State::kStopped) {
    return {Level::kUnknown, "stopped: these figures are from before that"};
  }
  if (process.state == Process::State::kSilent) {
    return {Level::kSlow, "no new figures: it is frozen, in a debugger, or gets no processor time"};
  }
  if (!process.rates) return {Level::kUnknown, "measuring"};

  const watch::Totals& totals = process.figures.totals;
  const Rates& rates = *process.rates;
  if (rates.overdrafts > 0 && totals.used_bytes > totals.budget_bytes) {
    return {Level::kBad,
            fmt::format("{} over its budget with nothing to evict: is the spill disk full?",
                        size_text(totals.used_bytes - totals.budget_bytes))};
  }
  if (rates.stalled >= kNoticeableStall) return explain_stalls(totals, rates);
  if (rates.vbar_offloaded > 0.0) {
    return explain_offloading(process.figures.areas, *rates.vbar_offloaded);
  }
  if (machine.pressure && machine.pressure->some >= 2 * kNoticeableStall) {
    return {Level::kSlow,
            fmt::format("not held up by memx, but the machine stalls for memory {} of the time",
                        percent_text(machine.pressure->some))};
  }
  if (rates.faults == 0 && rates.vbar_offloaded)
    return {Level::kFine, "keeping up: every VBAR fault finds room"};
  if (totals.multiplied_bytes > 0) {
    return {Level::kFine, fmt::format("keeping up: {} is multiplied from its stored form",
                                      size_text(totals.multiplied_bytes))};
  }
  if (rates.faults == 0) return {Level::kFine, "not waiting for memory: no faults"};
  return {Level::kFine,
          fmt::format("keeping up: waiting {} of the time", percent_text(rates.stalled))};
}

}  // namespace memx::top
