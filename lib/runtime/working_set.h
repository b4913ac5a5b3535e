// A context's hot windows, and the budget that bounds them.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "lib/runtime/moves.h"

namespace memx::runtime {

/// Thread-safe. Flags change under its lock, so that they agree with the windows; compression
/// happens outside it.
class WorkingSet {
 public:
  struct Move {
    PageSet pages;
    uint32_t priority = 0;
    bool ephemeral = false;
    /// For the pages that drop out of the old window.
    Exit exit = Exit::kCool;
  };

  /// Makes the pages the allocation's window, as far as the budget goes. Ends an ephemeral window.
  Status move_window(Allocation& allocation, const Move& move);
  void end_ephemeral_window();
  /// Lets go of the window, or of the whole allocation if it has none.
  void close_window(Allocation& allocation, Exit exit);
  /// Drops the window of an allocation that has been freed. An `heir` has taken over its flags, and
  /// so gets as much of the window as it has pages for.
  void forget(const Allocation& allocation, Allocation* heir);

  /// 0 is no bound.
  void set_budget(uint64_t bytes);
  /// Drops the budget and all windows, whose pages are sealed later or else stay as they are.
  void end_epoch(bool retire);

 private:
  /// Priority, then age: the lowest goes first.
  using Rank = std::pair<uint32_t, uint64_t>;

  struct Window {
    /// Whoever frees it calls forget() and holds a reference until then, so this is never the last.
    std::shared_ptr<Allocation> allocation;
    PageSet pages;
  };

  // These need mutex_.
  void track(Allocation& allocation, PageSet pages, Rank rank);
  /// The pages that were the window; none if there was none.
  PageSet untrack(const Allocation& allocation);
  void cool_window(Allocation& allocation);
  void enforce_budget();

  /// Guards everything below. Taken before an allocation's lock.
  std::mutex mutex_;
  // windows_ and ranks_ list the same allocations; bytes_ is the sum of the windows' bytes.
  std::map<Rank, Window> windows_;
  std::map<const Allocation*, Rank> ranks_;
  uint64_t bytes_ = 0;
  uint64_t budget_ = 0;
  uint64_t clock_ = 0;
  /// The allocation whose window ends at the next intent, if any.
  Allocation* ephemeral_ = nullptr;
};

}  // namespace memx::runtime
