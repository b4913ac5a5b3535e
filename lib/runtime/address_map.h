// Which pages of the heap are free.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/units.h"

namespace memx::runtime {

/// Best fit, from the start of the chosen gap. A call that runs out of memory changes nothing. Not
/// thread-safe.
class AddressMap {
 public:
  /// `origin` is the address of page 0, in pages: alignment is that of addresses.
  AddressMap(uint64_t origin, uint64_t page_count);

  /// `alignment` is in pages, and a power of two.
  std::optional<PageRange> take(uint64_t count, uint64_t alignment);
  void give_back(PageRange pages);

  uint64_t free_pages() const { return free_pages_; }

 private:
  void add(PageRange gap);
  /// Does not allocate. An empty `to` removes the gap.
  void reshape(PageRange gap, PageRange to);

  const uint64_t origin_;
  // Both hold the same gaps, of which no two touch; their counts add up to free_pages_.
  std::map<uint64_t, uint64_t> count_by_first_;
  std::set<std::pair<uint64_t, uint64_t>> by_count_and_first_;
  uint64_t free_pages_ = 0;
};

}  // namespace memx::runtime
