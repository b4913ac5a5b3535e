// Puts the panels together. Nothing here has side effects.
#pragma once

#include "tools/memx-top/view.h"

namespace memx::top {

/// Exactly `size.height` lines, none wider than `size.width`.
Lines lay_out(const Sample& sample, const View& view, Size size);

/// The View::scroll that shows the page's last line.
int most_scroll(const Sample& sample, const View& view, Size size);

/// Everything about every process, for printing.
Lines lay_out_in_full(const Sample& sample, int width);

}  // namespace memx::top
