// Bars, residency maps and their legends. Nothing here has side effects.
#pragma once

#include "core/watch/figures.h"
#include "tools/memx-top/line.h"

namespace memx::top {

/// Plain bytes that are pinned, otherwise resident, in the pool, on disk, and untouched.
using Parts = std::array<uint64_t, 5>;

/// A process's pinned memory is locked for a GPU, and comes on top of its pages.
Parts parts_of(const watch::Totals& totals);
Parts parts_of(const watch::Area& area);

/// Each of these is exactly `width` columns.
Line split_bar(const Parts& parts, int width);
Line residency_map(const watch::Area& area, int width);
Line meter(uint64_t used, uint64_t total, int width, Style style);

/// The map in full and in ASCII, whatever the locale.
std::string residency_letters(const watch::Area& area);

/// An item for each part that is not empty, with its size.
Lines legend(const Parts& parts, watch::Area::Kind kind);

}  // namespace memx::top
