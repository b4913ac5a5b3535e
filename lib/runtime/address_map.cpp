#include "lib/runtime/address_map.h"

#include <algorithm>

namespace memx::runtime {

AddressMap::AddressMap(uint64_t origin, uint64_t page_count) : origin_(origin) {
  add({0, page_count});
}

std::optional<PageRange> AddressMap::take(uint64_t count, uint64_t alignment) {
  const auto aligned = [&](uint64_t page) { return round_up(origin_ + page, alignment) - origin_; };
  const auto fits = [&](const std::pair<uint64_t, uint64_t>& gap) {
    return aligned(gap.second) + count <= gap.second + gap.first;
  };
  const auto none = by_count_and_first_.end();
  auto chosen = by_count_and_first_.lower_bound({count, 0});
  if (chosen != none && !fits(*chosen)) {
    // A gap this large fits wherever it starts. Only without one are the smaller ones searched.
    const auto roomy = by_count_and_first_.lower_bound({count + alignment - 1, 0});
    chosen = roomy != none ? roomy : std::find_if(chosen, none, fits);
  }
  if (chosen == none) return std::nullopt;

  const PageRange gap{chosen->second, chosen->first};
  const PageRange taken{aligned(gap.first), count};
  remove(gap);
  add({gap.first, taken.first - gap.first});
  add({taken.end(), gap.end() - taken.end()});
  return taken;
}

void AddressMap::give_back(PageRange pages) {
  if (const auto next = count_by_first_.find(pages.end()); next != count_by_first_.end()) {
    pages.count += next->second;
    remove({next->first, next->second});
  }
  if (const auto next = count_by_first_.lower_bound(pages.first); next != count_by_first_.begin()) {
    const PageRange before{std::prev(next)->first, std::prev(next)->second};
    if (before.end() == pages.first) {
      pages = {before.first, before.count + pages.count};
      remove(before);
    }
  }
  add(pages);
}

void AddressMap::add(PageRange gap) {
  if (gap.count == 0) return;
  // Running out of memory half way may lose the gap, but must not leave the tables at odds.
  decltype(by_count_and_first_) entry{{gap.count, gap.first}};
  count_by_first_.emplace(gap.first, gap.count);
  by_count_and_first_.merge(entry);
  free_pages_ += gap.count;
}

void AddressMap::remove(PageRange gap) {
  count_by_first_.erase(gap.first);
  by_count_and_first_.erase({gap.count, gap.first});
  free_pages_ -= gap.count;
}

}  // namespace memx::runtime
