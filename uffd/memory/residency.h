// Where frames belong: it tells the policies what happens, and applies what they decide.
#pragma once

#include <set>

#include "uffd/memory/accounts.h"
#include "uffd/memory/chosen_pages.h"
#include "uffd/policy/product_shares.h"
#include "uffd/policy/recent_peak.h"

namespace memx {

/// Models and owned memory compete as the two lists of ARC do: a miss on either side moves the
/// border between them in that side's favour. Changes no page tables.
class Residency final : private KeepPolicy::Listener {
 public:
  Residency(const Budget& budget, Accounts& accounts, bool cheap_probes)
      : budget_(budget), accounts_(accounts), policy_(*this, cheap_probes) {}

  void add_model(Region& region) MEMX_LOCKED { models_.insert(&region); }
  void remove_model(Region& region) MEMX_LOCKED;

  /// Divides the budget again, less `reserve`. Of the demands it uses the readers and what has been
  /// measured.
  const Shares& divide(Demands demands, ProductDemands products, uint64_t reserve, Time now)
      MEMX_LOCKED;
  const Shares& shares() const MEMX_LOCKED { return shares_; }
  const ProductShares& product_shares() const MEMX_LOCKED { return product_shares_; }
  /// The shares go by what has been used so far, which says little in a model's first pass.
  bool is_sure_to_fit(const Region& model) const MEMX_LOCKED {
    return shares_.models_fit && model.bytes().size() <= budget_.limit();
  }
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

  /// The gaps among the pool's copies that the shares allow for. More are worth compacting.
  uint64_t tolerated_gaps() const MEMX_LOCKED {
    return std::max(kMostCacheGaps, stuck_gaps_ + kFrameSize);
  }
  /// Compaction could do nothing about these.
  void tolerate_gaps(uint64_t gaps) MEMX_LOCKED { stuck_gaps_ = gaps; }

  /// That many threads use buffers for products now.
  void note_product_lanes(size_t lanes) MEMX_LOCKED {
    product_lanes_now_ = std::max(product_lanes_now_, lanes);
  }
  /// Matrices that have been chosen together lie in that many frames.
  void note_choice(size_t frames) MEMX_LOCKED {
    chosen_frames_ +=
        (static_cast<double>(frames) - chosen_frames_) / (chosen_frames_ > 0 ? 32 : 1);
  }
  /// The frame is going to be multiplied.
  void expect_product(Frame& frame) MEMX_LOCKED;
  /// Pages of it are about to be read for that. Returns whether they belong in the pool, and sets
  /// its form. `is_favourite` is about their matrix, and matters only in a model with choices.
  bool place_product(Frame& frame, bool is_favourite) MEMX_LOCKED;
  /// It is being multiplied.
  void use_in_product(Frame& frame) MEMX_LOCKED;
  /// Whether the pages of a small tensor among matrices can stay resident by themselves.
  bool has_room_for_small() const MEMX_LOCKED {
    return accounts_.bytes_in(FrameQueue::kGuarded, Side::kModels) < budget_.limit() / 16;
  }

  /// The frame was seen in use.
  void touch(Frame& frame) MEMX_LOCKED;
  /// Takes away its place among the kept, if it has one.
  void unkeep(Frame& frame) MEMX_LOCKED {
    if (frame.kept()) policy_.forget(frame);
  }
  ChosenPages& chosen() MEMX_LOCKED { return chosen_; }
  KeepPolicy& policy() MEMX_LOCKED { return policy_; }

 private:
  void moved(KeepPolicy::Entry& entry) MEMX_LOCKED override;
  static void set_use(Frame& frame, Frame::Use use) MEMX_LOCKED;
  void note_interval(Region& model, uint64_t interval, bool has_place) MEMX_LOCKED;
  void learn_look_back(uint64_t interval) MEMX_LOCKED;
  void reform(Frame& frame) MEMX_LOCKED;
  bool is_in_use(const Region& model) const MEMX_LOCKED;
  /// What the models would take of resident memory, and how many frames they multiply.
  uint64_t model_demand() const MEMX_LOCKED;
  std::optional<size_t> product_demand() const MEMX_LOCKED;
  size_t product_demand(const Region& model) const MEMX_LOCKED;
  /// Those of the models that have no choices.
  size_t regular_demand() const MEMX_LOCKED;
  void share_out_places() MEMX_LOCKED;

  const Budget& budget_;
  Accounts& accounts_;
  KeepPolicy policy_ MEMX_GUARDED;
  ChosenPages chosen_ MEMX_GUARDED{accounts_, policy_};
  Shares shares_ MEMX_GUARDED;
  ProductShares product_shares_ MEMX_GUARDED;
  std::set<Region*> models_ MEMX_GUARDED;
  uint64_t models_claim_ MEMX_GUARDED = 0;
  /// The misses between two of the same frame, smoothed; 0 until there were two.
  uint64_t cycle_ MEMX_GUARDED = 0;
  /// Demands::look_back, which rises when a frame is read again that the ring has only just had.
  double look_back_ MEMX_GUARDED = 0;
  uint64_t look_back_settles_at_ MEMX_GUARDED = 0;
  size_t lanes_ MEMX_GUARDED = 0;
  size_t lanes_at_division_ MEMX_GUARDED = 0;
  RecentPeak most_lanes_ MEMX_GUARDED;
  RecentPeak wanted_ahead_ MEMX_GUARDED;
  RecentPeak pool_gaps_ MEMX_GUARDED;
  uint64_t stuck_gaps_ MEMX_GUARDED = 0;
  /// The most since the latest division.
  size_t product_lanes_now_ MEMX_GUARDED = 0;
  RecentPeak product_lanes_ MEMX_GUARDED;
  /// Of the latest choices, smoothed.
  double chosen_frames_ MEMX_GUARDED = 0;
  uint64_t heap_stream_loads_ MEMX_GUARDED = 0;
  Time heap_streams_until_ MEMX_GUARDED;
};

}  // namespace memx
