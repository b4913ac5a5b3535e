// What AccessOrder makes of the order that it has learned.
#include <algorithm>

#include "uffd/policy/access_order.h"

namespace memx {
namespace {

using Prediction = AccessOrder::Prediction;
using Presence = AccessOrder::Presence;
using Trust = Route::Trust;

// Random reads of a few frames each stay below this, and so get no guesses.
constexpr uint32_t kLeastForGuesses = 3;
constexpr uint32_t kFullConfidence = 16;

size_t guesses_for(uint32_t times_right) {
  return times_right < kLeastForGuesses ? 0 : times_right - 1;
}

/// Collects the frames that are to be loaded.
class Outlook {
 public:
  // A miss that is further away than this walk costs little beside the frames before it.
  Outlook(size_t depth, const AccessOrder::PresenceOf& presence_of)
      : presence_of_(presence_of), walk_left_(256 + 4 * depth) {}

  /// Takes a frame from each gap in turn, until there are `most` in all. Returns whether the gaps
  /// were used up first. `since` is when their visit began, if it has.
  bool take(const std::vector<Visit::Gap>& gaps, size_t most, bool sure, Time since = Time::max()) {
    // Where the way is known and much is under way, every second frame will do as a tripwire.
    const bool all_trip = !sure || most < 4 * gaps.size();
    std::vector<Lane> lanes;
    lanes.reserve(gaps.size());
    for (const Visit::Gap& gap : gaps) {
      // Frames before a thread's first fault were most likely used before they left memory.
      lanes.push_back({gap.next, gap.end, gap.is_entry || gap.is_reached ? Time::max() : since,
                       last_trips_ && !gap.is_entry});
    }
    while (!lanes.empty()) {
      for (Lane& lane : lanes) {
        const Presence presence = next_wanted(lane);
        if (lane.next == lane.end) continue;
        if (walk_left_ == 0 || frames.size() >= most) return false;
        lane.trips = presence == Presence::kMissing ? all_trip || !lane.trips
                                                    : presence == Presence::kTripwire;
        last_trips_ = lane.trips && gaps.size() == 1;
        frames.push_back({lane.next++, lane.trips});
      }
      std::erase_if(lanes, [](const Lane& lane) { return lane.next == lane.end; });
    }
    return pass();
  }

  /// For a stage that is left out. Returns whether the walk may go on.
  bool pass() {
    walk_left_ = left_after(walk_left_, 1);
    return walk_left_ > 0;
  }

  std::vector<Prediction> frames;

 private:
  struct Lane {
    uint32_t next, end;
    Time since;
    /// The frame before was a tripwire.
    bool trips;
  };

  Presence next_wanted(Lane& lane) {
    // Neighbouring stages share a frame.
    const auto latest = std::span(frames).last(std::min<size_t>(frames.size(), 4));
    for (; lane.next < lane.end && walk_left_ > 0; ++lane.next, --walk_left_) {
      const Presence presence = presence_of_(lane.next, lane.since);
      if (presence != Presence::kResident &&
          std::ranges::count(latest, lane.next, &Prediction::frame) == 0) {
        return presence;
      }
    }
    return Presence::kResident;
  }

  const AccessOrder::PresenceOf& presence_of_;
  size_t walk_left_;
  bool last_trips_ = true;
};

}  // namespace

std::vector<uint32_t> AccessOrder::meeting_places(uint32_t number) const {
  std::vector<uint32_t> frames;
  const Team* team = find(number);
  if (team == nullptr || !team->here.whole) return frames;
  const Visit& visit = team->here.visit;
  for (const Visit::Gap& gap : visit.gaps()) {
    if (std::ranges::binary_search(visit.entries(), gap.end)) frames.push_back(gap.end);
  }
  return frames;
}

std::vector<Prediction> AccessOrder::predict(uint32_t number, uint32_t frame, size_t depth,
                                             const PresenceOf& presence_of) const {
  const Team* team = find(number);
  if (team == nullptr) return {};
  const Visit& visit = team->here.visit;
  const Stage& stage = route_[visit.stage()];
  const bool confident = team->confidence >= kFullConfidence;
  size_t guesses = confident ? depth : std::min(depth, guesses_for(team->confidence));
  Outlook outlook(depth, presence_of);

  const Time since = team->here.since;
  std::vector<Visit::Gap> gaps = visit.gaps();
  std::ranges::rotate(gaps, std::ranges::upper_bound(gaps, frame, {}, &Visit::Gap::end));
  if (team->here.whole) {
    const bool sure = stage.is_read_whole();
    const size_t earned = std::max(guesses, guesses_for(visit.longest_run()) * gaps.size());
    if (!outlook.take(gaps, sure ? depth : std::min(depth, earned), sure, since))
      return outlook.frames;
  } else {
    // Each thread earns its own. What is known to be read in parts may end at any frame.
    std::erase_if(gaps, [](const Visit::Gap& gap) { return guesses_for(gap.run) == 0; });
    size_t earned = 0;
    for (const Visit::Gap& gap : gaps)
      earned += stage.is_read_in_parts() ? gap.run / 2 : gap.run - 1;
    const bool sure = earned >= 2 * depth;
    if (!outlook.take(gaps, std::min(depth, earned), sure, since) || team->here.leaps > 1) {
      return outlook.frames;
    }
  }

  // Among many random jumps, some repeat by chance.
  if (team->turns_in_a_row >= 2) return outlook.frames;
  // Until the next fault, a jump may be a detour.
  if (team->origin) {
    depth = std::min(depth, outlook.frames.size() + 2);
    guesses = std::min<size_t>(depth, confident ? outlook.frames.size() + 1 : 0);
  }
  bool sure = true;
  for (uint32_t at = visit.stage();;) {
    const Route::Next next = route_.after(at);
    at = next.stage;
    if (at == Route::kNowhere || (next.trust == Trust::kFickle && !confident)) break;
    const Stage& ahead = route_[at];
    sure = sure && next.trust == Trust::kSure;
    const bool known = sure && ahead.is_read_whole();
    const bool goes_on = ahead.is_read_in_parts() ? outlook.pass()
                                                  : outlook.take(Visit(at, ahead).gaps(),
                                                                 known ? depth : guesses, known);
    if (!goes_on || at == visit.stage()) break;
  }
  return outlook.frames;
}

}  // namespace memx
