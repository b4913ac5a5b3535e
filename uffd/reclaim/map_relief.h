// Keeps the signal back end clear of vm.max_map_count, by evicting.
#pragma once

#include <vector>

#include "uffd/table/frame.h"
#include "uffd/table/lock.h"

namespace memx {

struct Machinery;

/// The frames with the most runs of pages go first. Whole frames go in the order of their
/// addresses, since a gap in a long run would only make more mappings. Guarded by the pager's
/// mutex.
class MapRelief {
 public:
  explicit MapRelief(Machinery& machinery) : machinery_(machinery) {}

  /// Evicts while there are too many mappings. Returns whether the mutex was released.
  bool run(Lock& lock);
  /// Whether loads should be whole frames, and those that stay should merge with their neighbours.
  bool crowded() const;
  /// ENOMEM if one more hold could take the last mappings, even after evicting.
  Status make_room_to_hold(Lock& lock);

 private:
  void list_victims();

  Machinery& machinery_;
  /// The next is last. Addresses, because a region may go at any time.
  std::vector<const std::byte*> victims_;
};

}  // namespace memx
