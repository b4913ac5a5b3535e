#include "uffd/policy/access_order.h"

#include <algorithm>
#include <utility>

namespace memx {
namespace {

// Frames that one call looks at. A miss further away than this costs little beside the rest.
constexpr size_t kLongestWalk = 256;
constexpr uint32_t kFullConfidence = 16;

}  // namespace

uint32_t AccessOrder::successor(uint32_t frame, uint16_t thread, bool take_jumps) const {
  if (take_jumps && links_[frame].jumps(thread)) return links_[frame].jump;
  return frame + size_t{1} < links_.size() ? frame + 1 : kNoFrame;
}

std::vector<uint32_t> AccessOrder::way(uint32_t from, uint32_t to, uint16_t thread, bool take_jumps,
                                       const FrameTest& is_mapped) const {
  std::vector<uint32_t> frames{from};
  for (;;) {
    const uint32_t next = successor(frames.back(), thread, take_jumps);
    if (next == to) return frames;
    if (next == kNoFrame || next == from || frames.size() == kLongestWalk || !is_mapped(next))
      return {};
    frames.push_back(next);
  }
}

void AccessOrder::learn_step(uint32_t from, uint32_t to, uint16_t thread) {
  Link& link = links_[from];
  if (to == from + 1) {
    link.onward = 2;
    if (link.jumper == thread) link.jump = kNoFrame;
    return;
  }
  link.jump_is_sure = link.jump == to;
  link.jump = to;
  link.jumper = thread;
  if (link.onward > 0) --link.onward;
}

bool AccessOrder::follow(uint32_t from, uint32_t to, uint16_t thread, const FrameTest& is_mapped,
                         Lesson& lesson) {
  std::vector<uint32_t> frames = way(from, to, thread, true, is_mapped);
  if (frames.empty()) frames = way(from, to, thread, false, is_mapped);
  if (frames.empty()) return false;
  for (size_t i = 0; i < frames.size(); ++i) {
    learn_step(frames[i], i + 1 < frames.size() ? frames[i + 1] : to, thread);
  }
  lesson.passed.assign(frames.begin() + 1, frames.end());
  return true;
}

AccessOrder::Lesson AccessOrder::observe(Trail& trail, Sighting sighting,
                                         const FrameTest& is_mapped) {
  const uint32_t frame = sighting.frame;
  const uint32_t last = std::exchange(trail.frame, frame);
  ++faults_;
  const uint64_t silence = faults_ - std::exchange(trail.last_fault, faults_);
  Lesson lesson;
  if (last == kNoFrame || last == frame) return lesson;

  if (const uint32_t origin = std::exchange(trail.jumped_from, kNoFrame); origin != kNoFrame) {
    if (origin == frame || follow(origin, frame, trail.thread, is_mapped, lesson)) return lesson;
    learn_step(origin, last, trail.thread);
    trail.confidence /= 2;
    lesson.turned = true;
  }

  if (follow(last, frame, trail.thread, is_mapped, lesson)) {
    trail.confidence = std::min(trail.confidence + 1, kFullConfidence);
    return lesson;
  }
  // Where others have taken the faults on this thread's way, what looks like a jump may be none.
  const bool followed_others =
      sighting.readers > 1 && (sighting.expected || silence > 2 * sighting.readers);
  if (!followed_others) trail.jumped_from = last;
  if (sighting.expected) trail.confidence = std::min(trail.confidence + 1, kFullConfidence);
  return lesson;
}

std::vector<AccessOrder::Prediction> AccessOrder::predict(const Trail& trail, size_t depth,
                                                          const FrameTest& skip) const {
  std::vector<Prediction> ahead;
  if (trail.frame == kNoFrame) return ahead;
  // Random reads of a few frames each keep the confidence at 1 or 2, and so get no guesses.
  size_t guesses = std::min<size_t>(trail.confidence < 3 ? 0 : trail.confidence - 1, depth);
  // Until the next fault, a jump may be a detour.
  if (trail.jumped_from != kNoFrame) {
    depth = std::min<size_t>(depth, 2);
    guesses = std::min<size_t>(guesses, trail.confidence > kFullConfidence / 2 ? 1 : 0);
  }
  bool sure = true;
  uint32_t frame = trail.frame;
  for (size_t steps = 0; steps < kLongestWalk; ++steps) {
    const Link& link = links_[frame];
    sure = sure && (link.jumps(trail.thread) ? link.jump_is_sure : link.onward > 0);
    frame = successor(frame, trail.thread, true);
    if (frame == kNoFrame || frame == trail.frame || ahead.size() >= (sure ? depth : guesses))
      break;
    if (!skip(frame)) ahead.push_back({frame, sure});
  }
  return ahead;
}

}  // namespace memx
