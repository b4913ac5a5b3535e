#include "uffd/policy/access_order.h"

#include <algorithm>
#include <utility>

namespace memx {
namespace {

// Frames that one call looks at. A miss further away than this costs little beside the rest.
constexpr size_t kLongestWalk = 256;
constexpr uint32_t kFullConfidence = 16;

}  // namespace

uint32_t AccessOrder::successor(uint32_t frame) const {
  if (links_[frame].next != kNoFrame) return links_[frame].next;
  return frame + size_t{1} < links_.size() ? frame + 1 : kNoFrame;
}

std::vector<uint32_t> AccessOrder::observe(Trail& trail, uint32_t frame, bool expected,
                                           const IsMapped& is_mapped) {
  const uint32_t last = std::exchange(trail.frame, frame);
  if (last == kNoFrame || last == frame) return {};

  std::vector<uint32_t> passed;
  uint32_t next = successor(last);
  for (; next != frame && next != kNoFrame && next != last && passed.size() < kLongestWalk &&
         is_mapped(next);
       next = successor(next)) {
    passed.push_back(next);
  }

  if (next == frame) {
    links_[last] = {successor(last), true};
    for (const uint32_t between : passed) links_[between] = {successor(between), true};
  } else {
    links_[last] = {frame, frame == last + 1};
    passed.clear();
  }
  trail.confidence = next == frame || expected ? std::min(trail.confidence + 1, kFullConfidence)
                                               : trail.confidence / 2;
  return passed;
}

std::vector<AccessOrder::Prediction> AccessOrder::predict(const Trail& trail, size_t depth,
                                                          const IsMapped& skip) const {
  std::vector<Prediction> ahead;
  if (trail.frame == kNoFrame) return ahead;
  // Random reads of a few frames each keep the confidence at 1 or 2, and so get no guesses.
  const size_t guesses = std::min<size_t>(trail.confidence < 3 ? 0 : trail.confidence - 1, depth);
  bool sure = true;
  uint32_t frame = trail.frame;
  for (size_t steps = 0; steps < kLongestWalk; ++steps) {
    sure = sure && links_[frame].sure;
    frame = successor(frame);
    if (frame == kNoFrame || frame == trail.frame || ahead.size() >= (sure ? depth : guesses))
      break;
    if (!skip(frame)) ahead.push_back({frame, sure});
  }
  return ahead;
}

}  // namespace memx
