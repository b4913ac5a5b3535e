// The order in which threads go through a model, learned from their faults.
#pragma once

#include "core/moments.h"
#include "uffd/policy/rhythm.h"
#include "uffd/policy/visit.h"

namespace memx {

/// Threads that work on the same stage are a *team*, which has one place on the region's Route, so
/// the order is learned as well from 128 threads as from one. A thread that keeps to a way of its
/// own becomes a team by itself. A jump is learned only once the team has not come back from it:
/// the look-up of a row or of a small tensor is a detour, and leaves the order as it was.
///
/// Makes no system calls and reads no clock. Not thread-safe.
class AccessOrder {
 public:
  static constexpr uint64_t kMostFrames = UINT32_MAX - 2;

  /// Where a frame is. A thread that never faults shows no progress, so some of those that are
  /// loaded in advance are left unmapped, as tripwires.
  enum class Presence { kMissing, kResident, kAhead, kTripwire };

  /// What is known of one thread.
  struct Trail {
    /// 0 for none.
    uint32_t team = 0;
    uint32_t stage = Route::kNowhere;
    uint64_t page = 0;
    Time time = {};
    /// Faults in a row that followed from its own place, and not from its team's.
    uint8_t strays = 0;
    /// Among look-ups: the page that would continue the latest, and how many have.
    uint64_t next_page = 0;
    uint8_t streak = 0;
  };

  struct Sighting {
    pid_t thread;
    uint64_t page;
    /// The tensor that the page is in; no pages if that is smaller than one.
    PageRange tensor = {};
    /// That of its frame. One that is on its way for another thread's fault is kResident.
    Presence presence = Presence::kMissing;
    Time time = {};
    /// The pages just before it in the frame, or those just after it, are resident.
    bool extends_run = false;
  };

  struct Lesson {
    /// The mapped frames that must have been used on the way here.
    std::vector<uint32_t> passed;
    /// The team has left the foreseen way for good.
    bool turned = false;
    std::optional<Rhythm> rhythm;
    /// The prediction may have changed.
    bool news = false;
    /// Set for a look-up: the few pages that are worth reading.
    std::optional<PageRange> look_up;
  };

  /// A frame that has been mapped at or after `since` counts as kResident.
  using PresenceOf = std::function<Presence(uint32_t frame, Time since)>;

  struct Prediction {
    uint32_t frame;
    bool as_tripwire;
  };

  /// `tensors` are ascending.
  AccessOrder(std::span<const PageRange> tensors, uint64_t page_count)
      : route_(tensors, page_count) {}

  /// The latest time at which a frame could be used without a fault; Time::max() while it can.
  using MappedUntil = std::function<Time(uint32_t frame)>;

  Lesson observe(Trail& trail, const Sighting& sighting, const MappedUntil& mapped_until);

  /// For the team of that number: its next `depth` frames that are not kResident, or fewer if it
  /// has not earned that many guesses. Those of a thread that faulted in `frame` come first.
  std::vector<Prediction> predict(uint32_t number, uint32_t frame, size_t depth,
                                  const PresenceOf& presence_of) const;

  /// The frames in which one thread of the team has begun, and another is still to end.
  std::vector<uint32_t> meeting_places(uint32_t number) const;

  /// The places at which a team is reading at once, and those of all that are at work.
  size_t lanes(uint32_t team) const;
  size_t all_lanes(Time now) const;
  uint64_t footprint() const { return route_.footprint(); }

 private:
  struct Stay {
    Visit visit;
    /// All of the stage is going to be read, as far as can be told.
    bool whole;
    Time since;
    uint32_t leaps = 0;
  };

  struct Team {
    uint32_t number;
    Stay here;
    /// Set while the latest move is a jump that was not foreseen: where it came from.
    std::optional<Stay> origin = {};
    size_t members = 0;
    /// Rises with each move that was foreseen, and halves with each that was not.
    uint32_t confidence = 0;
    uint32_t turns_in_a_row = 0;
    /// Those since it last began a large tensor, or read on for long.
    uint32_t small_turns = 0;
    Time last_time = {};
    uint64_t last_fault = 0;
  };

  class Observation;

  const Team* find(uint32_t team) const;
  bool is_at_work(const Team& team, Time now) const;
  size_t lanes_of(const Team& team) const;

  Route route_;
  std::vector<Team> teams_;
  uint32_t last_team_ = 0;
  uint64_t faults_ = 0;
};

}  // namespace memx
