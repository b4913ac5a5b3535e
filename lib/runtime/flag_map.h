// The flags of an allocation's pages.
#pragma once

#include <map>
#include <vector>

#include "core/units.h"

namespace memx::runtime {

/// Takes memory for each run of equal flags, not for each page. Not thread-safe.
class FlagMap {
 public:
  struct Run {
    PageRange pages;
    uint32_t flags;
  };

  /// No page has any flag.
  explicit FlagMap(uint64_t page_count) : page_count_(page_count) {}

  uint32_t at(uint64_t page) const;
  /// From `page` to the next change of flags, or to `end`.
  Run run_from(uint64_t page, uint64_t end) const;
  /// The runs that make up `pages`, in order.
  std::vector<Run> runs(PageRange pages) const;
  void assign(PageRange pages, uint32_t flags);

 private:
  const uint64_t page_count_;
  /// The pages whose flags differ from the previous page's.
  std::map<uint64_t, uint32_t> changes_;
};

}  // namespace memx::runtime
