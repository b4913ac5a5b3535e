#include "tools/memx-top/rates.h"

#include <algorithm>

namespace memx::top {
namespace {

using watch::Totals;

double share_of(uint64_t part, uint64_t whole) {
  return whole == 0 ? 0 : std::min(static_cast<double>(part) / static_cast<double>(whole), 1.0);
}

// Stalls are taken to be spread evenly inside a bucket.
std::optional<double> stall_quantile(const Totals& before, const Totals& after, double quantile) {
  const auto count_in = [&](size_t bucket) {
    return static_cast<double>(
        left_after(after.buckets[bucket].count, before.buckets[bucket].count));
  };
  double rank = 0;
  for (size_t bucket = 0; bucket < after.bucket_count; ++bucket) rank += count_in(bucket);
  rank *= quantile;

  double low = 0;
  for (size_t bucket = 0; bucket < after.bucket_count; ++bucket) {
    const double count = count_in(bucket);
    const uint64_t limit = after.buckets[bucket].limit_nanoseconds;
    const double high = limit == UINT64_MAX ? low : static_cast<double>(limit) / 1e9;
    if (count > 0 && rank <= count) return low + (high - low) * rank / count;
    rank -= count;
    low = high;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Rates> rates_between(const Totals& before, const Totals& after) {
  const auto rise = [&](uint64_t Totals::* field) {
    return left_after(after.*field, before.*field);
  };
  const uint64_t elapsed = rise(&Totals::time_nanoseconds);
  if (elapsed == 0) return std::nullopt;

  Rates rates;
  rates.seconds = static_cast<double>(elapsed) / 1e9;
  const auto per_second = [&](uint64_t Totals::* field) {
    return static_cast<double>(rise(field)) / rates.seconds;
  };
  rates.faults = per_second(&Totals::faults);
  rates.read_bytes = per_second(&Totals::disk_read_bytes);
  rates.written_bytes = per_second(&Totals::disk_written_bytes);
  rates.overdrafts = per_second(&Totals::overdrafts);
  rates.stalled = share_of(rise(&Totals::waiting_nanoseconds), elapsed);
  rates.stalled_on_disk = rates.stalled * share_of(rise(&Totals::disk_stall_nanoseconds),
                                                   rise(&Totals::stall_nanoseconds));
  rates.median_stall = stall_quantile(before, after, 0.5);
  rates.p99_stall = stall_quantile(before, after, 0.99);
  if (const uint64_t frames = rise(&Totals::read_ahead_frames); frames > 0) {
    rates.read_ahead_hits = share_of(rise(&Totals::read_ahead_hits), frames);
  }
  if (const uint64_t faults = rise(&Totals::vbar_faults); faults > 0) {
    rates.vbar_offloaded = share_of(rise(&Totals::vbar_offloaded_faults), faults);
  }
  rates.growing = rise(&Totals::touched_heap_bytes) > 0;
  return rates;
}

std::optional<double> compression_ratio(const watch::Split& split) {
  if (split.encoded_bytes == 0) return std::nullopt;
  return static_cast<double>(split.pool_bytes + split.disk_bytes) /
         static_cast<double>(split.encoded_bytes);
}

double fragmentation(const Totals& totals) {
  return share_of(totals.pool_hole_bytes, totals.pool_bytes);
}

}  // namespace memx::top
