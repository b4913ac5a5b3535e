#include "lib/runtime/flag_map.h"

#include <algorithm>

namespace memx::runtime {

uint32_t FlagMap::at(uint64_t page) const {
  const auto next = changes_.upper_bound(page);
  return next == changes_.begin() ? 0 : std::prev(next)->second;
}

FlagMap::Run FlagMap::run_from(uint64_t page, uint64_t end) const {
  const auto next = changes_.upper_bound(page);
  if (next != changes_.end()) end = std::min(end, next->first);
  return {{page, end - page}, at(page)};
}

std::vector<FlagMap::Run> FlagMap::runs(PageRange pages) const {
  std::vector<Run> found;
  for (uint64_t page = pages.first; page < pages.end(); page = found.back().pages.end()) {
    found.push_back(run_from(page, pages.end()));
  }
  return found;
}

void FlagMap::assign(PageRange pages, uint32_t flags) {
  if (pages.count == 0) return;
  // The steps that can run out of memory come first, and change no page's flags.
  const auto after = changes_.try_emplace(pages.end(), at(pages.end())).first;
  const auto start = changes_.insert_or_assign(pages.first, flags).first;
  changes_.erase(std::next(start), after);
  if (pages.end() == page_count_ || after->second == flags) changes_.erase(after);
  if (flags == (pages.first == 0 ? 0 : at(pages.first - 1))) changes_.erase(start);
}

}  // namespace memx::runtime
