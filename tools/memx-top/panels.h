// The parts of the screen, each for a given width. Nothing here has side effects.
#pragma once

#include "tools/memx-top/line.h"
#include "tools/memx-top/sample.h"

namespace memx::top {

Lines machine_panel(const Machine& machine, int width);

/// A process's name and its diagnosis.
Lines process_heading(const Process& process, const Machine& machine, int width);
/// Its memory and its rates, with sparklines if `with_history`.
Lines process_panel(const Process& process, bool with_history, int width);

/// Its models, contexts and VBARs: a line each, up to `height` in all, or in full.
Lines area_summary(const Process& process, int width, int height);
Lines area_panel(const Process& process, int width);

Lines help_panel(int width);

}  // namespace memx::top
