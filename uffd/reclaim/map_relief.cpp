#include "uffd/reclaim/map_relief.h"

#include "uffd/transfer/eviction.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

/// Roughly how many mappings evicting all that may go would save.
uint64_t gain_of(const Frame& frame) {
  if (frame.mapped() && frame.held.none() && (frame.watched.none() || frame.watched.full())) {
    return 1;
  }
  if (frame.parked != nullptr) return 0;
  return left_after(2 * (frame.present - frame.watched).runs() + frame.watched.runs(),
                    2 * frame.held.runs());
}

}  // namespace

bool MapRelief::crowded() const {
  const MapCount* mappings = machinery_.backend->mappings();
  return mappings != nullptr && mappings->crowded();
}

Status MapRelief::make_room_to_hold(Lock& lock) {
  MapCount* mappings = machinery_.backend->mappings();
  if (mappings == nullptr || !mappings->exhausted()) return {};
  // Releasing a hold changes no mapping, so nothing else would have them counted again.
  const auto refresh = [&] {
    const Unlocked unlocked(lock);
    mappings->refresh();
  };
  refresh();
  if (run(lock)) refresh();
  if (!mappings->exhausted()) return {};
  return fail(ENOMEM,
              "without userfaultfd each held range is a mapping, and the process is near its limit "
              "of {}; hold fewer and longer ranges, or raise vm.max_map_count",
              mappings->limit());
}

void MapRelief::list_victims() {
  std::vector<std::pair<uint64_t, const std::byte*>> by_gain;
  for (const auto& [start, region] : machinery_.regions) {
    region->for_each_frame(region->all_pages(), [&](const Frame& frame, PageMask) {
      if (const uint64_t gain = gain_of(frame)) by_gain.emplace_back(gain, frame.address);
    });
  }
  std::ranges::sort(by_gain);
  for (const auto& [gain, address] : by_gain) victims_.push_back(address);
}

bool MapRelief::run(Lock& lock) {
  MapCount* mappings = machinery_.backend->mappings();
  if (mappings == nullptr || mappings->surplus() == 0) return false;
  if (victims_.empty()) list_victims();
  bool released = false;
  while (mappings->surplus() > 0 && !victims_.empty()) {
    const std::byte* address = victims_.back();
    victims_.pop_back();
    const std::shared_ptr<Region> region = machinery_.region_at(address);
    if (!region || region->closed) continue;
    Frame* frame = region->find_frame((address - region->bytes().data()) / kFrameSize);
    if (frame == nullptr || frame->busy || Readers::spared(*frame, Clock::now()).any()) continue;
    const uint64_t gain = gain_of(*frame);
    if (gain == 0) continue;
    mappings->note_shed(gain);
    if (frame->kept()) machinery_.residency.policy().forget(*frame);
    evict(machinery_, lock, *frame, {.pages = frame->present - frame->held});
    released = true;
  }
  mappings->note_shed(UINT64_MAX);
  victims_ = {};
  return released;
}

}  // namespace memx
