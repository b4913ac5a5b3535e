// How AccessOrder learns. prediction.cpp has what it makes of that.
#include "uffd/policy/access_order.h"

#include <algorithm>
#include <array>
#include <utility>

namespace memx {
namespace {

using Reading = Stage::Reading;
using Step = Visit::Step;

constexpr uint32_t kMostConfidence = 1024;
constexpr uint8_t kLookUpsToBeSure = 3;
constexpr uint32_t kTurnsToBeSure = 8;
// No detour reads this many frames in order.
constexpr uint32_t kLongRun = 3;
// Bounds the time that a fault takes, however many threads there are.
constexpr size_t kMostTeams = 256;

}  // namespace

/// The learning from one fault.
class AccessOrder::Observation {
 public:
  Observation(AccessOrder& order, Trail& trail, const Sighting& sighting,
              const MappedUntil& mapped_until)
      : order_(order),
        route_(order.route_),
        trail_(trail),
        sighting_(sighting),
        frame_(static_cast<uint32_t>(sighting.page / kPagesPerFrame)),
        stage_(route_.stage_at(sighting.page)),
        mapped_until_(mapped_until),
        last_page_(std::exchange(trail.page, sighting.page)),
        last_time_(std::exchange(trail.time, sighting.time)) {}

  Lesson learn() && {
    Team* team = arrive();
    trail_.stage = stage_;
    if (team == nullptr) {
      if (route_[stage_].look_ups >= kLookUpsToBeSure) lesson_.look_up = {sighting_.page, 1};
      return std::move(lesson_);
    }
    if (!is_look_up(*team)) team = &step(*team);
    team->last_time = sighting_.time;
    team->last_fault = order_.faults_;
    if (team->number != trail_.team) join(*team);
    const auto is_rival = [&](const Team& other) {
      return other.number != trail_.team && order_.is_at_work(other, sighting_.time);
    };
    if (std::ranges::any_of(order_.teams_, is_rival)) lesson_.rhythm = Rhythm::kSeveralCycles;
    if (lesson_.turned) lesson_.rhythm = Rhythm::kRandom;
    return std::move(lesson_);
  }

 private:
  /// Frames that were passed since then may have been probed or evicted already. The stages on the
  /// way here may end in the frame of this fault.
  FrameTest usable_since(Time since) const {
    return
        [this, since](uint32_t frame) { return frame == frame_ || mapped_until_(frame) >= since; };
  }

  bool is_expected() const { return sighting_.presence != Presence::kMissing; }

  bool could_be_done(const Stay& stay) const {
    return stay.visit.could_be_done(usable_since(stay.since));
  }

  /// The thread's team, brought to this stage. Null while it is in doubt which that is.
  Team* arrive() {
    const auto found = std::ranges::find(order_.teams_, trail_.team, &Team::number);
    Team* own = found == order_.teams_.end() ? nullptr : &*found;
    if (own != nullptr && own->here.visit.stage() == stage_) return own;
    for (Team& other : order_.teams_) {
      const Visit& visit = other.here.visit;
      if (visit.stage() == stage_ && order_.is_at_work(other, sighting_.time) &&
          (is_expected() || visit.is_to_come(frame_))) {
        return &other;
      }
    }
    if (own == nullptr) {
      for (Team& other : order_.teams_) {
        if (order_.is_at_work(other, sighting_.time) && go_on(other)) return &other;
      }
      return &found_team();
    }
    if (come_back(*own) || go_on(*own)) return own;
    const bool goes_its_own_way =
        trail_.stage != own->here.visit.stage() &&
        (trail_.stage == stage_ || route_.way(trail_.stage, stage_, usable_since(sighting_.time)));
    if (goes_its_own_way) return ++trail_.strays < 2 ? nullptr : &found_team();
    jump(*own);
    return own;
  }

  /// Teams may move.
  void join(Team& team) {
    ++team.members;
    const uint32_t left = std::exchange(trail_.team, team.number);
    const auto old = std::ranges::find(order_.teams_, left, &Team::number);
    if (old != order_.teams_.end() && --old->members == 0) order_.teams_.erase(old);
  }

  /// Teams may move.
  Team& found_team() {
    std::vector<Team>& teams = order_.teams_;
    std::erase_if(teams,
                  [&](const Team& team) { return !order_.is_at_work(team, sighting_.time); });
    if (teams.size() == kMostTeams)
      teams.erase(std::ranges::min_element(teams, {}, &Team::last_fault));
    if (++order_.last_team_ == 0) ++order_.last_team_;
    trail_.strays = 0;
    return teams.emplace_back(Team{order_.last_team_, begin_stay(false)});
  }

  bool begins_large_tensor() const {
    return sighting_.page == sighting_.tensor.first && sighting_.tensor.count >= kPagesPerFrame / 2;
  }

  Stay begin_stay(bool foreseen) {
    const Stage& stage = route_[stage_];
    const bool from_its_start =
        begins_large_tensor() &&
        divide_up(sighting_.tensor.end(), kPagesPerFrame) >= stage.end_frame;
    lesson_.news = true;
    return {Visit(stage_, stage),
            foreseen ? !stage.is_read_in_parts() : from_its_start && stage.is_read_whole(),
            sighting_.time};
  }

  void end_stay(const Stay& stay) {
    const Visit& visit = stay.visit;
    Stage& stage = route_[visit.stage()];
    if (could_be_done(stay)) {
      visit.list_rest(lesson_.passed);
      stage.reading = Reading::kWhole;
      stage.look_ups = 0;
      const std::vector<uint32_t>& entries = visit.entries();
      stage.entries.assign(entries.begin() + (entries.empty() ? 0 : 1), entries.end());
      return;
    }
    if (stay.whole || stage.reading == Reading::kUnknown) doubt(stage);
    if (visit.longest_run() == 0) count_look_up(stage);
  }

  static void doubt(Stage& stage) {
    stage.reading = stage.reading == Reading::kWhole ? Reading::kMostlyWhole : Reading::kInParts;
  }

  static void count_look_up(Stage& stage) {
    if (!stage.is_small() && stage.look_ups < kLookUpsToBeSure) ++stage.look_ups;
  }

  /// Learns the way from that stay to this stage, if it could have been taken unseen.
  bool follow(const Stay& from) {
    uint32_t last = from.visit.stage();
    const bool may_be_left =
        route_[last].is_small() || route_[last].is_read_in_parts() || could_be_done(from);
    const auto way =
        may_be_left ? route_.way(last, stage_, usable_since(from.since)) : std::nullopt;
    if (!way) return false;
    end_stay(from);
    for (const uint32_t next : *way) {
      route_.learn(std::exchange(last, next), next);
      const Stage& stage = route_[next];
      if (!stage.is_read_in_parts()) Visit(next, stage).list_rest(lesson_.passed);
    }
    route_.learn(last, stage_);
    return true;
  }

  bool come_back(Team& team) {
    if (!team.origin) return false;
    const bool unfinished = team.origin->visit.stage() == stage_;
    if (!unfinished && !follow(*team.origin)) return false;
    if (!team.here.whole) end_stay(team.here);
    team.here = unfinished ? *std::move(team.origin) : begin_stay(true);
    team.origin.reset();
    return true;
  }

  bool go_on(Team& team) {
    if (!follow(team.here)) return false;
    accept_jump(team);
    team.here = begin_stay(true);
    team.confidence = std::min(team.confidence + 1, kMostConfidence);
    team.turns_in_a_row = team.small_turns = 0;
    trail_.strays = 0;
    lesson_.rhythm = Rhythm::kOneCycle;
    return true;
  }

  void jump(Team& team) {
    accept_jump(team);
    team.origin = std::exchange(team.here, begin_stay(false));
  }

  /// The latest jump, if there is one, was no detour.
  void accept_jump(Team& team) {
    if (!team.origin) return;
    end_stay(*team.origin);
    route_.learn(team.origin->visit.stage(), team.here.visit.stage());
    team.origin.reset();
    team.confidence /= 2;
    ++team.turns_in_a_row;
    ++team.small_turns;
    lesson_.turned = true;
  }

  /// One access can touch two pages, so the window widens only with the third in a row.
  bool is_look_up(Team& team) {
    constexpr std::array<uint64_t, 4> kWidths{1, 1, 4, 16};
    // Pages between may be present.
    constexpr uint64_t kNear = 4;
    Stage& stage = route_[stage_];
    if (begins_large_tensor()) team.small_turns = 0;
    // A small stage cannot tell that only a row of it is used, but its team can.
    const bool scattered = stage.look_ups >= kLookUpsToBeSure || team.small_turns >= kTurnsToBeSure;
    if (team.here.whole || !scattered) return false;
    if (sighting_.page == sighting_.tensor.first && sighting_.tensor.count > 0) {
      lesson_.look_up = sighting_.tensor;
      return true;
    }
    const uint64_t page = sighting_.page;
    if (page - trail_.next_page <= kNear) {
      ++trail_.streak;
    } else if (trail_.next_page - page > kWidths.at(trail_.streak)) {
      trail_.streak = 0;
    }
    // A thread that scans backwards, or in several places by turns, has no streak.
    if (trail_.streak == kWidths.size() || sighting_.extends_run) {
      team.small_turns = trail_.streak = stage.look_ups = 0;
      team.here = begin_stay(false);
      return false;
    }
    lesson_.look_up = PageRange{page, kWidths.at(trail_.streak)};
    trail_.next_page = std::min(lesson_.look_up->end(), (frame_ + uint64_t{1}) * kPagesPerFrame);
    return true;
  }

  Step take_step(Team& team) {
    return team.here.visit.step(sighting_.thread, frame_, usable_since(last_time_), lesson_.passed);
  }

  /// Notes the fault in the visit. Returns the thread's team, which may be a new one.
  Team& step(Team& team) {
    const bool returns =
        team.here.visit.ends_with_return(sighting_.thread, frame_, usable_since(team.here.since));
    if (returns && !go_on(team)) jump(team);
    const Step step = take_step(team);
    if (step == Step::kMetNeighbour || step == Step::kCameAgain) return step_again(team, step);
    lesson_.news |= step != Step::kEntered || sighting_.presence != Presence::kResident;
    if (step != Step::kLeapt) trail_.strays = 0;
    if (step == Step::kWentOn) {
      route_[stage_].look_ups = 0;
      if (team.here.visit.longest_run() >= kLongRun) accept_jump(team);
    }
    if (step == Step::kLeapt && !is_expected()) leap(team);
    return team;
  }

  void leap(Team& team) {
    Stage& stage = route_[stage_];
    if (stage.is_small()) return;
    count_look_up(stage);
    lesson_.turned = true;
    if (++team.here.leaps == kLookUpsToBeSure && std::exchange(team.here.whole, false))
      doubt(stage);
  }

  /// For a frame that the team has used already.
  Team& step_again(Team& team, Step step) {
    if (sighting_.presence == Presence::kResident) return team;
    // Under a small budget a scan gets a frame in several windows.
    if (last_page_ / kPagesPerFrame == frame_ && last_page_ < sighting_.page) return team;
    // The last frame of one thread's part is the first of the next one's.
    if (route_[stage_].is_small() || (step == Step::kMetNeighbour && ++trail_.strays < 2)) {
      return team;
    }
    Team* next = &team;
    if (could_be_done(team.here)) {
      if (!go_on(team)) jump(team);
    } else if (team.here.visit.has_others_than(sighting_.thread)) {
      next = &found_team();
    } else {
      leap(team);
      team.here = begin_stay(false);
    }
    take_step(*next);
    return *next;
  }

  AccessOrder& order_;
  Route& route_;
  Trail& trail_;
  const Sighting& sighting_;
  const uint32_t frame_;
  const uint32_t stage_;
  const MappedUntil& mapped_until_;
  /// Of this thread's fault before.
  const uint64_t last_page_;
  const Time last_time_;
  Lesson lesson_;
};

AccessOrder::Lesson AccessOrder::observe(Trail& trail, const Sighting& sighting,
                                         const MappedUntil& mapped_until) {
  ++faults_;
  return Observation(*this, trail, sighting, mapped_until).learn();
}

const AccessOrder::Team* AccessOrder::find(uint32_t team) const {
  const auto found = std::ranges::find(teams_, team, &Team::number);
  return found == teams_.end() ? nullptr : &*found;
}

// One whose members have all joined others soon falls silent.
bool AccessOrder::is_at_work(const Team& team, Time now) const {
  return now - team.last_time < std::chrono::seconds(2) &&
         faults_ - team.last_fault < 64 + 16 * teams_.size();
}

size_t AccessOrder::lanes_of(const Team& team) const {
  const Visit& visit = team.here.visit;
  const size_t last_time = team.here.whole ? route_[visit.stage()].entries.size() + 1 : 1;
  return std::max(visit.entries().size(), last_time);
}

size_t AccessOrder::lanes(uint32_t team) const {
  const Team* found = find(team);
  return found == nullptr ? 0 : lanes_of(*found);
}

size_t AccessOrder::all_lanes(Time now) const {
  size_t lanes = 0;
  for (const Team& team : teams_) lanes += is_at_work(team, now) ? lanes_of(team) : 0;
  return lanes;
}

}  // namespace memx
