#include "uffd/reclaim/map_relief.h"

namespace memx {
namespace {

/// Roughly how many mappings evicting all that may go would save.
uint64_t gain_of(const Frame& frame) MEMX_LOCKED {
  const PageMask watched = frame.watched();
  if (frame.mapped() && frame.held().none() && (watched.none() || watched.full())) return 1;
  if (frame.parked()) return 0;
  return left_after(2 * (frame.present() - watched).runs() + watched.runs(),
                    2 * frame.held().runs());
}

}  // namespace

Status MapRelief::make_room_to_hold(Lock& lock) {
  if (mappings_ == nullptr || !mappings_->exhausted()) return {};
  // Releasing a hold changes no mapping, so nothing else would have them counted again.
  const auto refresh = [&]() MEMX_LOCKED {
    const Unlocked unlocked(lock);
    mappings_->refresh();
  };
  refresh();
  if (run(lock)) refresh();
  if (!mappings_->exhausted()) return {};
  return fail(ENOMEM,
              "without userfaultfd each held range is a mapping, and the process is near its limit "
              "of {}; hold fewer and longer ranges, or raise vm.max_map_count",
              mappings_->limit());
}

void MapRelief::list_victims() {
  std::vector<std::pair<uint64_t, const std::byte*>> by_gain;
  table_.for_each_frame([&](const Frame& frame) MEMX_LOCKED {
    if (const uint64_t gain = gain_of(frame)) by_gain.emplace_back(gain, frame.address);
  });
  std::ranges::sort(by_gain);
  for (const auto& [gain, address] : by_gain) victims_.push_back(address);
}

bool MapRelief::run(Lock& lock) {
  if (mappings_ == nullptr || mappings_->surplus() == 0) return false;
  if (victims_.empty()) list_victims();
  bool released = false;
  while (mappings_->surplus() > 0 && !victims_.empty()) {
    const std::byte* address = victims_.back();
    victims_.pop_back();
    const std::shared_ptr<Region> region = table_.region_at(address);
    if (!region || region->closed) continue;
    Frame* frame = region->find_frame((address - region->bytes().data()) / kFrameSize);
    if (frame == nullptr || frame->busy() || Readers::spared(*frame, clock_.now()).any()) continue;
    const uint64_t gain = gain_of(*frame);
    if (gain == 0) continue;
    mappings_->note_shed(gain);
    recycler_.expel(lock, *frame, {.pages = frame->evictable()});
    released = true;
  }
  mappings_->note_shed(UINT64_MAX);
  victims_ = {};
  return released;
}

}  // namespace memx
