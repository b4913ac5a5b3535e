#include "uffd/policy/route.h"

#include <algorithm>

namespace memx {

Route::Route(std::span<const PageRange> tensors, uint64_t page_count) : stages_(1) {
  for (const PageRange tensor : tensors) {
    const auto frame = static_cast<uint32_t>(tensor.first / kPagesPerFrame);
    const Stage& last = stages_.back();
    if (tensor.first == last.first_page) continue;
    if (frame == last.first_frame && tensor.count < kPagesPerFrame) continue;
    stages_.push_back({.first_page = tensor.first, .first_frame = frame});
  }
  stages_.shrink_to_fit();
  links_.resize(stages_.size());
  for (size_t i = 0; i < stages_.size(); ++i) {
    const uint64_t end = i + 1 < stages_.size() ? stages_[i + 1].first_page : page_count;
    stages_[i].end_frame =
        std::max(static_cast<uint32_t>(divide_up(end, kPagesPerFrame)), stages_[i].first_frame + 1);
  }
}

uint32_t Route::stage_at(uint64_t page) const {
  const auto after = std::ranges::upper_bound(stages_, page, {}, &Stage::first_page);
  return static_cast<uint32_t>(after - stages_.begin() - 1);
}

uint64_t Route::footprint() const {
  // A stage has at most an entry for each of its frames.
  return stages_.size() * (sizeof(Stage) + sizeof(Link)) +
         stages_.back().end_frame * sizeof(uint32_t);
}

Route::Next Route::neighbour_of(uint32_t stage) const {
  return {stage + size_t{1} < stages_.size() ? stage + 1 : kNowhere,
          links_[stage].onward > 0 ? Trust::kSure : Trust::kGuess};
}

Route::Next Route::after(uint32_t stage) const {
  const Link& link = links_[stage];
  return link.jump != kNowhere && link.onward == 0 ? Next{link.jump, link.trust}
                                                   : neighbour_of(stage);
}

std::optional<std::vector<uint32_t>> Route::walk(uint32_t from, uint32_t to, bool take_jumps,
                                                 const FrameTest& is_mapped) const {
  // A longer way is learned as a jump, which does as well while those frames stay.
  size_t frames_left = 512;
  std::vector<uint32_t> between;
  for (uint32_t at = from;;) {
    const Next next = take_jumps ? after(at) : neighbour_of(at);
    at = next.stage;
    if (at == to) return between;
    if (at == kNowhere || at == from || frames_left-- == 0) return std::nullopt;
    between.push_back(at);
    const Stage& stage = stages_[at];
    // The few rows that were looked up may have been resident.
    if (stage.is_read_in_parts() && next.trust == Trust::kSure) continue;
    for (uint32_t frame = stage.first_frame; frame < stage.end_frame; ++frame) {
      if (frames_left-- == 0 || !is_mapped(frame)) return std::nullopt;
    }
  }
}

std::optional<std::vector<uint32_t>> Route::way(uint32_t from, uint32_t to,
                                                const FrameTest& is_mapped) const {
  auto learned = walk(from, to, true, is_mapped);
  return learned ? learned : walk(from, to, false, is_mapped);
}

void Route::learn(uint32_t from, uint32_t to) {
  Link& link = links_[from];
  if (to == from + 1) {
    link = {.onward = 2};
    return;
  }
  if (link.jump != kNowhere) link.trust = link.jump == to ? Trust::kSure : Trust::kFickle;
  link.jump = to;
  if (link.onward > 0) --link.onward;
}

}  // namespace memx
