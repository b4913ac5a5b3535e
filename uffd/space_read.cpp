// Reading a space without making its pages resident.
#include <cstring>

#include "uffd/machinery.h"
#include "uffd/page_lease.h"
#include "uffd/space.h"

namespace memx {

Result<PageLease> Space::lease(PageRange pages) const {
  return PageLease::take(machinery_, *region_, pages);
}

Status Space::read(uint64_t offset, MutableBytes out) const {
  Workbench& bench = Workbench::of_this_thread();
  const auto copy_page = [&](const PageLease& leased, uint64_t page) -> Status {
    const uint64_t start = std::max(offset, page * kPageSize);
    const uint64_t end = std::min(offset + out.size(), (page + 1) * kPageSize);
    const MutableBytes part = out.subspan(start - offset, end - start);
    if (leased.form(page) == PageLease::Form::kResident) {
      std::memmove(part.data(), data() + start, part.size());
      return {};
    }
    MEMX_ASSIGN(const EncodedPage stored, leased.page(page, bench.scratch));
    const bool whole = part.size() == kPageSize;
    const PageOut plain(whole ? part.data() : bench.staging.data(), kPageSize);
    MEMX_TRY(bench.decoder.decode(stored, plain).in(region_->name()));
    if (!whole) std::memcpy(part.data(), &plain[start % kPageSize], part.size());
    return {};
  };
  const PageRange pages = PageRange::covering(offset, out.size());
  for (uint64_t page = pages.first; page < pages.end();) {
    MEMX_ASSIGN(const PageLease leased, lease(pages.from(page)));
    for (; page < leased.pages().end(); ++page) MEMX_TRY(copy_page(leased, page));
  }
  return {};
}

}  // namespace memx
