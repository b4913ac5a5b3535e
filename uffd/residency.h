// The account of what is in memory, and the choice of what leaves it.
#pragma once

#include <set>

#include "core/budget.h"
#include "uffd/policy/shares.h"
#include "uffd/region.h"

namespace memx {

/// A frame with present pages is in one queue:
///   kKept     model frames that KeepPolicy keeps
///   kAhead    in the ring, loaded in advance
///   kPassing  in the ring, used
///   kRecent   heap frames, by their latest fault
///   kGuarded  model frames with a hold; heap frames with only pinned or held pages
///
/// Guarded by the pager's mutex. Changes no page tables.
class Residency final : private KeepPolicy::Listener {
 public:
  struct Victim {
    enum class Kind { kNone, kPages, kCachedCopies, kSpill };
    Kind kind = Kind::kNone;
    Frame* frame = nullptr;
    PageMask pages;
  };

  struct Moment {
    Time now;
    /// The disk takes what is written.
    bool can_spill;
    /// And the last spill found something to write.
    bool spill_helps;
    /// There are no addresses for another segment.
    bool pool_is_full;
  };

  Residency(Budget& budget, Pool& pool, bool cheap_probes)
      : budget_(budget), pool_(pool), policy_(*this, cheap_probes) {}

  void add_model(Region& region) { models_.insert(&region); }
  void remove_model(Region& region) { models_.erase(&region); }

  /// Brings the charge for the region's own records up to date.
  void recharge(Region& region) {
    budget_.recharge(Budget::Use::kBookkeeping, region.charged, region.footprint());
  }
  /// Brings queues, charges and counters up to date after any change to the frame.
  void refile(Frame& frame);
  /// Gives the pages these blobs, in page order. They have none yet.
  void attach_blobs(Frame& frame, PageMask pages, std::span<const Pool::Stored> blobs);
  void drop_blobs(Frame& frame, PageMask pages);

  /// Divides the budget again, less `reserve`. Of `demands` it uses the readers and the rates.
  const Shares& divide(Demands demands, uint64_t reserve, Time now);
  const Shares& shares() const { return shares_; }

  bool owned_is_over_limit() const { return owned_bytes() > shares_.owned_limit; }

  /// Decides where a frame belongs whose `pages` are about to be loaded.
  void place(Frame& frame, PageMask pages, bool in_stream, Time now);
  /// The frame was seen in use.
  void touch(Frame& frame);
  /// Sends the frame to the back of its queue.
  void freshen(Frame& frame);
  /// Makes the frames that were loaded in advance the first to go, unless they are freshened.
  void doubt_read_ahead();
  KeepPolicy& policy() { return policy_; }

  /// What goes to bring owned memory back within its share.
  Victim owned_excess(Moment moment);
  /// What can go at no cost to the frames that are meant to stay.
  Victim easy_victim(Moment moment, bool for_read_ahead);
  /// Anything but held and spared pages, pinned ones last.
  Victim any_victim(Moment moment);

 private:
  using Queue = Frame::Queue;

  void moved(KeepPolicy::Entry& entry) override;
  std::list<Frame*>& queue(Queue name) { return queues_[static_cast<size_t>(name)]; }
  uint64_t& bytes_in(Queue name, bool heap) { return bytes_[static_cast<size_t>(name)][heap]; }
  uint64_t owned_pool_bytes() const;
  uint64_t owned_bytes() const;
  void add_model_demand(Demands& demands) const;
  Victim first_in(Queue name, Moment moment, bool take_pinned = false);
  Victim owned_victim(Moment moment);

  Budget& budget_;
  Pool& pool_;
  KeepPolicy policy_;
  Shares shares_;
  std::set<Region*> models_;

  static constexpr size_t kQueues = static_cast<size_t>(Queue::kNone) + 1;
  std::array<std::list<Frame*>, kQueues> queues_;
  /// The sum of present pages by queue, for models and for heaps. All together, with the loads in
  /// progress, they are Budget::Use::kResident.
  std::array<std::array<uint64_t, 2>, kQueues> bytes_{};
  /// Frames with cached copies that the policy did not ask for: those of sleeping models.
  std::set<Frame*> dormant_;
  uint64_t cached_bytes_ = 0;
  uint64_t cached_pages_ = 0;
  /// Until measured, that of BF16 weights.
  uint64_t pooled_frame_size_ = kFrameSize / 3 * 2;
  uint64_t charged_pool_tables_ = 0;

  uint64_t models_claim_ = 0;
  /// The misses between two of the same frame, smoothed; 0 until there were two.
  uint64_t cycle_ = 0;
  uint64_t loads_ = 0;
  uint64_t heap_stream_loads_ = 0;
  Time heap_streams_until_;
};

}  // namespace memx
