// Keeps the signal back end clear of vm.max_map_count, by evicting.
#pragma once

#include <vector>

#include "uffd/reclaim/recycler.h"

namespace memx {

/// The frames with the most runs of pages go first. Whole frames go in the order of their
/// addresses, since a gap in a long run would only make more mappings.
class MapRelief {
 public:
  /// Does nothing if `mappings` is null.
  MapRelief(const FrameTable& table, MapCount* mappings, Recycler& recycler, const Clock& clock)
      : table_(table), mappings_(mappings), recycler_(recycler), clock_(clock) {}

  /// Evicts while there are too many mappings. Returns whether the mutex was released.
  bool run(Lock& lock) MEMX_LOCKED;
  /// ENOMEM if one more hold could take the last mappings, even after evicting.
  Status make_room_to_hold(Lock& lock) MEMX_LOCKED;

 private:
  void list_victims() MEMX_LOCKED;

  const FrameTable& table_;
  MapCount* const mappings_;
  Recycler& recycler_;
  const Clock& clock_;
  /// The next is last. Addresses, because a region may go at any time.
  std::vector<const std::byte*> victims_ MEMX_GUARDED;
};

}  // namespace memx
