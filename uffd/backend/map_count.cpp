#include "uffd/backend/map_count.h"

#include <algorithm>

#include "core/sys/remap.h"

namespace memx {

MapCount::MapCount(IsServed is_served) : is_served_(is_served), limit_(sys::mapping_limit()) {
  recount();
}

void MapCount::note_change() {
  if (--changes_left_ > 0) return;
  // Others wait as well, or they could use up the rest meanwhile.
  const MutexLock lock(counting_);
  if (changes_left_ <= 0) recount();
}

void MapCount::refresh() {
  const MutexLock lock(counting_);
  recount();
}

void MapCount::note_shed(uint64_t mappings) { surplus_ = left_after(surplus_, mappings); }

void MapCount::recount() {
  uint64_t ours = 0;
  uint64_t others = 0;
  const bool listed =
      sys::for_each_mapping([&](const std::byte* start) { ++(is_served_(start) ? ours : others); });
  const uint64_t room = left_after(limit_, others);
  if (listed) {
    crowded_ = ours + others > limit_ / 2;
    // Each load under way can add 128.
    const uint64_t margin = std::max(room / 8, std::min<uint64_t>(room / 2, 2048));
    exhausted_ = ours > room - margin / 2;
    surplus_ = ours > room - margin ? ours - (room - margin - margin / 2) : 0;
  }
  constexpr uint64_t kFewest = 16;
  changes_left_ = static_cast<int64_t>(listed ? std::max(left_after(room, ours) / 4 / 2, kFewest)
                                              : limit_ / 64 + kFewest);
}

}  // namespace memx
