// Pages that need not be consecutive.
#pragma once

#include <vector>

#include "core/units.h"

namespace memx::runtime {

/// Ascending runs with gaps between them. A plain value.
class PageSet {
 public:
  PageSet() = default;
  PageSet(PageRange pages) { append(pages); }

  /// `pages` must not start before the last run does.
  void append(PageRange pages);

  PageSet without(const PageSet& other) const;
  /// The lowest `count` pages, or all if there are fewer.
  PageSet first(uint64_t count) const;

  bool empty() const { return runs_.empty(); }
  auto begin() const { return runs_.begin(); }
  auto end() const { return runs_.end(); }

 private:
  std::vector<PageRange> runs_;
};

}  // namespace memx::runtime
