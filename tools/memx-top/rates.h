// What follows from a process's counters. Nothing here has side effects.
#pragma once

#include <optional>

#include "core/watch/figures.h"

namespace memx::top {

/// What happened between two readings.
struct Rates {
  double seconds = 0;

  // Per second.
  double faults = 0;
  double read_bytes = 0;
  double written_bytes = 0;
  double overdrafts = 0;

  /// The share of the time in which at least one thread was stalled, and the disk's part of that.
  double stalled = 0;
  double stalled_on_disk = 0;
  /// In seconds; none without stalls.
  std::optional<double> median_stall;
  std::optional<double> p99_stall;
  /// The share of the frames read ahead that were used; none without read-ahead.
  std::optional<double> read_ahead_hits;
  /// The share of the faults on VBARs that found no room on the GPU; none without such faults.
  std::optional<double> vbar_offloaded;
  /// Allocated memory has been touched for the first time.
  bool growing = false;
};

/// None unless `after` is later.
std::optional<Rates> rates_between(const watch::Totals& before, const watch::Totals& after);

/// Plain over encoded size, of the pages that are not resident. Moving a page between the pool and
/// the disk does not change it, and untouched pages do not count. None without such pages.
std::optional<double> compression_ratio(const watch::Split& split);

/// The share of the pool that is dead bytes between live pages.
double fragmentation(const watch::Totals& totals);

}  // namespace memx::top
