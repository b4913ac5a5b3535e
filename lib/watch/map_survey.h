// Finds out where the pages of models and contexts are, a little at a time.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "core/watch/figures.h"

namespace memx {

namespace runtime {
class Heap;
}

/// Goes through everything in rounds, and keeps nothing from being freed between steps. For one
/// thread at a time.
class MapSurvey {
 public:
  /// With a model's id, a context's handle, or 0.
  using Key = std::pair<watch::Area::Kind, uint64_t>;

  struct Finding {
    watch::Split split;
    /// A context's allocations lie end to end in it, in the order of their addresses.
    std::vector<watch::Cell> cells;
    uint64_t allocations = 0;
    uint64_t allocated_bytes = 0;
  };

  /// Asks for a round that starts from now on.
  void outdate() { outdated_ = true; }
  bool is_current() const { return !outdated_ && jobs_.empty(); }
  /// Starts a round, which lists the allocations, or looks at up to 64 MiB of pages.
  void step();

  /// The latest, or null.
  const Finding* find(Key key) const;

 private:
  struct Job {
    Key key;
    /// Those that are left, last first.
    std::vector<PageRange> ranges = {};
    uint64_t page_count = 0;
    /// Of a model: its file is taken to shrink all pages alike.
    double stored_share = 0;

    uint64_t pages_done = 0;
    watch::Split in_this_cell = {};
    Finding finding = {};
  };

  void start_round();
  void add_heap_jobs();
  /// None if its model or heap has gone.
  std::optional<watch::Split> measure(const Job& job, PageRange pages) const;

  bool outdated_ = false;
  std::weak_ptr<runtime::Heap> heap_;
  std::deque<Job> jobs_;
  std::map<Key, Finding> findings_;
};

}  // namespace memx
