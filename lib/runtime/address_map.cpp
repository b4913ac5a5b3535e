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
  const PageRange before{gap.first, taken.first - gap.first};
  const PageRange after{taken.end(), gap.end() - taken.end()};
  if (before.count > 0) add(after);
  reshape(gap, before.count > 0 ? before : after);
  return taken;
}

void AddressMap::give_back(PageRange pages) {
  const auto next = count_by_first_.lower_bound(pages.first);
  PageRange before{pages.first, 0};
  PageRange after{pages.end(), 0};
  if (next != count_by_first_.end() && next->first == pages.end()) after.count = next->second;
  if (next != count_by_first_.begin()) {
    const PageRange gap{std::prev(next)->first, std::prev(next)->second};
    if (gap.end() == pages.first) before = gap;
  }
  if (before.count + after.count == 0) return add(pages);
  if (before.count > 0 && after.count > 0) reshape(after, {});
  reshape(before.count > 0 ? before : after, {before.first, after.end() - before.first});
}

void AddressMap::add(PageRange gap) {
  if (gap.count == 0) return;
  // Made first, so that running out of memory leaves both tables as they were.
  decltype(by_count_and_first_) entry{{gap.count, gap.first}};
  count_by_first_.emplace(gap.first, gap.count);
  by_count_and_first_.merge(entry);
  free_pages_ += gap.count;
}

void AddressMap::reshape(PageRange gap, PageRange to) {
  auto by_first = count_by_first_.extract(gap.first);
  auto by_count = by_count_and_first_.extract({gap.count, gap.first});
  free_pages_ += to.count - gap.count;
  if (to.count == 0) return;
  by_first.key() = to.first;
  by_first.mapped() = to.count;
  by_count.value() = {to.count, to.first};
  count_by_first_.insert(std::move(by_first));
  by_count_and_first_.insert(std::move(by_count));
}

}  // namespace memx::runtime
