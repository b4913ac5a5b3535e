// Where frames belong: it tells the policies what happens, and applies what they decide.
#pragma once

#include <set>

#include "uffd/memory/accounts.h"
#include "uffd/policy/recent_peak.h"
#include "uffd/policy/shares.h"

namespace memx {

/// Models and owned memory compete as the two lists of ARC do: a miss on either side moves the
/// border between them in that side's favour. Changes no page tables.
class Residency final : private KeepPolicy::Listener {
 public:
  Residency(const Budget& budget, Accounts& accounts, bool cheap_probes)
      : budget_(budget), accounts_(accounts), policy_(*this, cheap_probes) {}

  void add_model(Region& region) MEMX_LOCKED { models_.insert(&region); }
  void remove_model(Region& region) MEMX_LOCKED;

  /// Divides the budget again, less `reserve`. Of `demands` it uses the readers and what
  /// has been measured.
  const Shares& divide(Demands demands, uint64_t reserve, Time now) MEMX_LOCKED;
  const Shares& shares() const MEMX_LOCKED { return shares_; }
  bool owned_is_over_limit() const MEMX_LOCKED {
    return accounts_.owned_bytes() > shares_.owned_limit;
  }

  /// Counts the model's lanes again. Returns whether the shares were made for fewer.
  bool count_lanes(Region& model, Time now) MEMX_LOCKED;
  /// Those of all models.
  size_t lanes() const MEMX_LOCKED { return lanes_; }
  /// That many frames of models could be read ahead. Returns whether the shares were made for
  /// fewer.
  bool want_ahead(size_t frames, Time now) MEMX_LOCKED;

  // These decide where a frame belongs whose pages are about to be loaded.
  void place_owned(Frame& frame, PageMask pages, bool in_stream, Time now) MEMX_LOCKED;
  void place_in_model(Frame& frame) MEMX_LOCKED;

  /// The frame was seen in use.
  void touch(Frame& frame) MEMX_LOCKED;
  /// Takes away its place among the kept, if it has one.
  void unkeep(Frame& frame) MEMX_LOCKED {
    if (frame.kept()) policy_.forget(frame);
  }
  KeepPolicy& policy() MEMX_LOCKED { return policy_; }

 private:
  void moved(KeepPolicy::Entry& entry) MEMX_LOCKED override;
  uint64_t model_demand() const MEMX_LOCKED;

  const Budget& budget_;
  Accounts& accounts_;
  KeepPolicy policy_ MEMX_GUARDED;
  Shares shares_ MEMX_GUARDED;
  std::set<Region*> models_ MEMX_GUARDED;
  uint64_t models_claim_ MEMX_GUARDED = 0;
  /// The misses between two of the same frame, smoothed; 0 until there were two.
  uint64_t cycle_ MEMX_GUARDED = 0;
  /// Demands::look_back, which rises when a frame is read again that the ring has only just had.
  double look_back_ MEMX_GUARDED = 0;
  size_t lanes_ MEMX_GUARDED = 0;
  size_t lanes_at_division_ MEMX_GUARDED = 0;
  RecentPeak most_lanes_ MEMX_GUARDED;
  RecentPeak wanted_ahead_ MEMX_GUARDED;
  RecentPeak pool_gaps_ MEMX_GUARDED;
  uint64_t heap_stream_loads_ MEMX_GUARDED = 0;
  Time heap_streams_until_ MEMX_GUARDED;
};

}  // namespace memx
