#include "lib/runtime/page_set.h"

#include <algorithm>

namespace memx::runtime {

void PageSet::append(PageRange pages) {
  if (pages.count == 0) return;
  if (runs_.empty() || pages.first > runs_.back().end()) return runs_.push_back(pages);
  PageRange& last = runs_.back();
  last.count = std::max(last.end(), pages.end()) - last.first;
}

PageSet PageSet::without(const PageSet& other) const {
  PageSet rest;
  auto cut = other.begin();
  for (const PageRange run : runs_) {
    for (uint64_t page = run.first; page < run.end();) {
      while (cut != other.end() && cut->end() <= page) ++cut;
      const bool cuts = cut != other.end() && cut->first < run.end();
      const uint64_t kept_end = cuts ? std::max(page, cut->first) : run.end();
      rest.append({page, kept_end - page});
      page = cuts ? cut->end() : run.end();
    }
  }
  return rest;
}

PageSet PageSet::first(uint64_t count) const {
  PageSet start;
  for (const PageRange run : runs_) {
    const uint64_t taken = std::min(run.count, count);
    start.append({run.first, taken});
    count -= taken;
  }
  return start;
}

}  // namespace memx::runtime
