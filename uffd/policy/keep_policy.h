// Which frames of models stay resident, which stay in the pool, and which are read every time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <set>

#include "uffd/policy/rhythm.h"

namespace memx {

/// A cyclic scan defeats LRU, so the kept frames are a fixed set: those of lowest rank, and ranks
/// are spread evenly, so that misses come at an even pace and read-ahead can hide them. The pool
/// takes the next ranks. Resident frames are used unseen, so the policy has some of them probed:
/// one that stays untouched for longer than a missing frame's cycle gives up its place.
///
/// Where readers jump about or overtake each other, one long wait or short interval is mere chance.
/// Then the frames are kept that have been used most often while they could be seen.
///
/// Frames that are multiplied are never resident, and compete in the same ways for places of their
/// own in the pool.
///
/// Time is counted in misses. Makes no system calls and reads no clock. Not thread-safe.
class KeepPolicy {
 public:
  class Entry {
   public:
    /// Entries that are neighbours in memory should have consecutive numbers.
    explicit Entry(uint32_t number) : rank_(number * 0x9E3779B9U) {}

    bool kept() const { return place_ == Place::kKept || place_ == Place::kProbed; }
    bool probed() const { return place_ == Place::kProbed; }
    bool pooled() const { return place_ == Place::kPooled || packed(); }
    /// In the pool for products.
    bool packed() const { return place_ == Place::kPacked || place_ == Place::kFavoured; }
    /// Since its latest miss.
    bool lost_place() const { return lost_place_; }
    /// From 0 to 1.
    double rank() const { return rank_ / 0x1p32; }

   private:
    friend class KeepPolicy;
    enum class Place : uint8_t { kOutside, kKept, kProbed, kPooled, kPacked, kFavoured };

    uint32_t rank_;
    Place place_ = Place::kOutside;
    bool lost_place_ = false;
    uint8_t pages_looked_up_ = 0;
    /// Recent uses, and the time in which they would have been seen.
    float uses_ = 0, watched_ = 0;
    /// The latest miss, touch or probe; 0 if there was none.
    uint64_t seen_at_ = 0;
    /// From that to the latest miss; 0 after a first miss.
    uint64_t interval_ = 0;
    /// Its latest use in a product, counted in visits; 0 if there was none.
    uint64_t visit_ = 0;
    std::list<Entry*>::iterator position_;
  };

  class Listener {
   public:
    virtual ~Listener() = default;
    /// kept() or pooled() has changed. Must not call the policy.
    virtual void moved(Entry& entry) = 0;
  };

  /// A probe is cheap if the frame can be unmapped and mapped again without reading it again.
  KeepPolicy(Listener& listener, bool cheap_probes)
      : listener_(listener), cheap_probes_(cheap_probes) {}

  /// In frames. Those of highest rank leave at once if there are too many.
  void set_quotas(size_t kept, size_t pooled, size_t packed = 0);

  /// The frame is about to be loaded. Returns how long ago it was last seen: 0 if never.
  uint64_t miss(Entry& entry);
  /// A few of its pages are about to be loaded. Enough of those count as a miss.
  void look_up(Entry& entry, size_t pages);
  /// The frame is multiplied, which takes away any other place. Returns as miss() does. Unless it
  /// `competes`, it gets its place from favour() alone.
  uint64_t multiply(Entry& entry, bool competes = true);
  /// Gives it a place outside the quotas, for pages that another policy has chosen and counted.
  void favour(Entry& entry) { move(entry, Place::kFavoured); }
  /// It is about to be read for a product, and takes a free place if its rank is below `ranks`.
  /// That spreads the places evenly in the first pass, where displacing would waste the packing.
  void offer_packed(Entry& entry, double ranks);
  void note(Rhythm rhythm);
  bool is_erratic() const { return not_one_cycle_ > 0.3; }
  /// A resident frame was seen in use.
  void touch(Entry& entry);
  /// Keeps a resident frame if there is room, or with `force` in place of the stalest one.
  void keep(Entry& entry, bool force);
  void forget(Entry& entry);

  /// A kept frame whose next touch should be made visible; null if none is due.
  Entry* take_probe();
  /// Whether more are due, as they are only after surprising misses.
  bool has_more_probes() const { return probes_due_ >= 1; }
  /// The pooled frame of highest rank, or null.
  Entry* worst_pooled() const;

  bool has_room() const { return kept_.by_rank.size() < kept_.quota; }
  size_t pooled_count() const { return pooled_.by_rank.size(); }
  uint64_t now() const { return clock_; }

 private:
  using Place = Entry::Place;

  struct Tier {
    size_t quota = 0;
    std::set<std::pair<uint32_t, Entry*>> by_rank;
    /// The members whose use would be seen, by seen_at_.
    std::list<Entry*> observed;
    /// The rank at which the search for a rarely used member goes on.
    uint32_t hand = 0;

    Entry* worst() const { return by_rank.empty() ? nullptr : by_rank.rbegin()->second; }
  };

  std::list<Entry*>& list_of(Place place);
  /// Null for Place::kOutside.
  Tier* tier_of(Place place);
  /// Returns the interval.
  uint64_t count_miss(Entry& entry);
  void move(Entry& entry, Place place);
  /// Whether `entry` may join the tier, perhaps after this has put another out.
  bool clear_place(Tier& tier, const Entry& entry);
  /// The member that `entry` should replace, if any.
  Entry* loser_in_cycle(const Tier& tier, const Entry& entry) const;
  Entry* loser_by_frequency(Tier& tier, const Entry& entry) const;
  double frequency(const Entry& entry) const;
  void count_use(Entry& entry) const;

  Listener& listener_;
  const bool cheap_probes_;
  Tier kept_;
  Tier pooled_;
  Tier packed_;
  Tier favoured_;
  /// Kept and not probed, by seen_at_.
  std::list<Entry*> unobserved_;
  uint64_t clock_ = 0;
  /// How often products have gone from one frame to another, and the latest.
  uint64_t visits_ = 0;
  const Entry* visited_ = nullptr;
  double probes_due_ = 0;
  /// The mean of the latest intervals.
  double usual_interval_ = 0;
  /// Shares of the rhythms that were noted lately.
  double not_one_cycle_ = 0, random_ = 0;
};

}  // namespace memx
