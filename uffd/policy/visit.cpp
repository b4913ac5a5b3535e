#include "uffd/policy/visit.h"

#include <algorithm>
#include <utility>

namespace memx {
namespace {

/// The first gap that ends after the frame.
auto gap_from(auto& gaps, uint32_t frame) {
  return std::ranges::upper_bound(gaps, frame, {}, &Visit::Gap::end);
}

}  // namespace

Visit::Visit(uint32_t number, const Stage& stage)
    : stage_(number), gaps_{{stage.first_frame, stage.end_frame}} {
  for (const uint32_t entry : stage.entries) {
    gaps_.back().end = entry;
    gaps_.push_back({.next = entry, .end = stage.end_frame, .is_entry = true});
  }
}

bool Visit::is_to_come(uint32_t frame) const {
  const auto gap = gap_from(gaps_, frame);
  return gap != gaps_.end() && gap->next <= frame;
}

bool Visit::has_others_than(pid_t thread) const {
  return std::ranges::any_of(lanes_, [&](const Lane& lane) { return lane.thread != thread; });
}

template <class Test>
bool Visit::all_to_come(uint32_t first, uint32_t end, Test test) const {
  for (auto gap = gap_from(gaps_, first); gap != gaps_.end() && gap->next < end; ++gap) {
    for (uint32_t frame = std::max(first, gap->next); frame < std::min(end, gap->end); ++frame) {
      if (!test(frame)) return false;
    }
  }
  return true;
}

bool Visit::could_be_done(const FrameTest& is_mapped) const {
  return all_to_come(0, UINT32_MAX, std::cref(is_mapped));
}

bool Visit::ends_with_return(pid_t thread, uint32_t frame, const FrameTest& is_mapped) {
  constexpr uint32_t kFar = 4;
  if (lanes_.size() != 1 || lanes_[0].thread != thread || lanes_[0].run < 2) return false;
  const uint32_t last = lanes_[0].frame;
  if (frame + kFar > last || !all_to_come(last, UINT32_MAX, std::cref(is_mapped))) return false;
  gaps_.erase(gaps_.begin(), gap_from(gaps_, last));
  return true;
}

void Visit::list_rest(std::vector<uint32_t>& frames) const {
  for (const Gap& gap : gaps_) {
    for (uint32_t frame = gap.next; frame < gap.end; ++frame) frames.push_back(frame);
  }
}

void Visit::use(uint32_t first, uint32_t last, uint32_t run) {
  auto gap = gap_from(gaps_, first);
  if (gap != gaps_.end() && gap->next < first) {
    const uint32_t end = std::exchange(gap->end, first);
    gap = gaps_.insert(gap + 1, {first, end});
  }
  gap = gaps_.erase(gap, gap_from(gaps_, last + 1));
  if (gap != gaps_.end() && gap->next <= last) {
    *gap = {.next = last + 1, .end = gap->end, .run = run, .is_reached = true};
  }
}

Visit::Step Visit::step(pid_t thread, uint32_t frame, const FrameTest& is_mapped,
                        std::vector<uint32_t>& passed) {
  const bool to_come = is_to_come(frame);
  auto lane = std::ranges::find(lanes_, thread, &Lane::thread);
  Step step = Step::kEntered;
  uint32_t first = frame;
  if (lane == lanes_.end()) {
    lane = lanes_.insert(lane, {thread, frame, 0});
    const auto place = std::ranges::lower_bound(entries_, frame);
    if (to_come) entries_.insert(place, frame);
  } else if (lane->frame < frame && all_to_come(lane->frame + 1, frame, std::cref(is_mapped))) {
    step = to_come ? Step::kWentOn : Step::kMetNeighbour;
    first = lane->frame + 1;
    ++lane->run;
    all_to_come(first, frame, [&](uint32_t between) {
      passed.push_back(between);
      return true;
    });
  } else {
    // Threads that take pieces from a common queue overtake each other a little.
    constexpr uint32_t kNear = 2;
    const auto gap = gap_from(gaps_, frame);
    const bool near = to_come && gap->run > 0 && frame - gap->next <= kNear;
    step = near ? Step::kWentOn : Step::kLeapt;
    lane->run = near ? gap->run + 1 : 0;
  }
  lane->frame = frame;
  longest_run_ = std::max(longest_run_, lane->run);
  use(first, frame, lane->run);
  return step == Step::kLeapt && !to_come ? Step::kCameAgain : step;
}

}  // namespace memx
