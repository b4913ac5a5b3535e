// Publishes the process's figures for memx-top. All of this is thread-safe inside a NoFork.
#pragma once

namespace memx {

class Pager;
struct PagerStats;

/// Starts the thread that does so, unless it runs already. If that fails, the process goes on
/// unseen. The pager has to last for ever. A forked child lets go of its parent's block at once,
/// and has one of its own when it calls this again.
void start_publisher(Pager& pager);

/// The same for a process that may never have a pager.
void start_publisher();

/// Has that thread show the pager's figures to `listener` too, at each update, also in children.
void share_figures_with(void (*listener)(const PagerStats&));

}  // namespace memx
