#include "gpu/watermarks.h"

#include <algorithm>

#include "core/check.h"

namespace memx::gpu {
namespace {

using Bar = Watermarks::Bar;

uint64_t evictable_above(const Bar& bar, uint64_t floor) {
  uint64_t bytes = 0;
  for (uint64_t page = std::max(floor, bar.limit); page < bar.watermark; ++page) {
    if (bar.pages[page].evictable()) bytes += bar.page_size;
  }
  return bytes;
}

void press_down(Bar& bar, uint64_t watermark) {
  if (watermark >= bar.watermark) return;
  bar.watermark = watermark;
  if (!bar.risen_at) return;
  const bool lasted = bar.faults - *bar.risen_at > Watermarks::kMostPatience;
  bar.patience =
      lasted ? 0
             : std::clamp(4 * bar.patience, Watermarks::kLeastPatience, Watermarks::kMostPatience);
  bar.no_rise_before = bar.faults + bar.patience;
  bar.risen_at.reset();
}

/// Returns the bytes of the strays that it made.
uint64_t lower(Bar& bar, uint64_t floor, uint64_t bytes) {
  uint64_t gained = 0;
  uint64_t watermark = bar.watermark;
  while (gained < bytes && watermark > std::max(floor, bar.limit)) {
    if (bar.pages[--watermark].evictable()) gained += bar.page_size;
  }
  press_down(bar, watermark);
  return gained;
}

void forget(Bar& bar) {
  bar.risen_at.reset();
  bar.patience = 0;
  bar.no_rise_before = 0;
}

}  // namespace

uint64_t Bar::missing(PageRange range) const {
  return std::ranges::count(std::span(pages).subspan(range.first, range.count), false,
                            &Page::resident);
}

bool Bar::pinned(PageRange range) const {
  return std::ranges::all_of(std::span(pages).subspan(range.first, range.count),
                             [](const Page& page) { return page.pins > 0; });
}

void Watermarks::prioritize(Bar& bar) {
  std::erase(bars_, &bar);
  bars_.insert(bars_.begin(), &bar);
  set_watermark(bar, bar.pages.size());
}

void Watermarks::deprioritize(Bar& bar) {
  std::erase(bars_, &bar);
  bars_.push_back(&bar);
  forget_pressure();
}

void Watermarks::remove(Bar& bar) {
  resident_bytes_ -= (bar.pages.size() - bar.missing({0, bar.pages.size()})) * bar.page_size;
  std::erase(bars_, &bar);
  forget_pressure();
}

void Watermarks::set_limit(Bar& bar, uint64_t pages) {
  bar.limit = std::min(pages, bar.pages.size());
}

void Watermarks::set_watermark(Bar& bar, uint64_t pages) {
  bar.watermark = bar.ceiling = std::min(pages, bar.pages.size());
  forget(bar);
}

void Watermarks::give_up(Bar& bar, uint64_t bytes) {
  if (bytes == 0) return;
  lower(bar, 0, bytes);
  set_watermark(bar, bar.watermark);
}

bool Watermarks::squeeze(uint64_t bytes) { return squeeze_from(0, bytes) > 0; }

void Watermarks::forget_pressure() {
  for (Bar* bar : bars_) forget(*bar);
}

Watermarks::Need Watermarks::begin_fault(Bar& bar, PageRange range) {
  ++bar.faults;
  if (range.count == 0) return Need::kNothing;
  if (range.end() <= bar.watermark) return bar.missing(range) == 0 ? Need::kNothing : Need::kRoom;
  if (range.end() <= bar.ceiling && bar.faults > bar.no_rise_before) return Need::kRoom;
  ++bar.offloaded_faults;
  return Need::kTemporary;
}

bool Watermarks::admit(Bar& bar, PageRange range, int64_t room) {
  const auto shortfall = [&](uint64_t first) -> uint64_t {
    const uint64_t wanted = bar.missing({first, range.end() - first}) * bar.page_size;
    return std::max<int64_t>(static_cast<int64_t>(wanted) - room, 0);
  };
  // A rise also needs room for the pages that it passes: they rank higher, and would undo it.
  if (shortfall(std::min(range.first, bar.watermark)) >
      evictable_from(rank(bar) + 1) + evictable_above(bar, range.end())) {
    return false;
  }
  if (range.end() > bar.watermark) {
    bar.watermark = range.end();
    bar.risen_at = bar.faults;
  }
  squeeze_for(bar, range, shortfall(range.first));
  return true;
}

bool Watermarks::squeeze_for(Bar& bar, PageRange range, uint64_t bytes) {
  const uint64_t from_others = squeeze_from(rank(bar) + 1, bytes);
  return from_others + lower(bar, range.end(), left_after(bytes, from_others)) > 0;
}

void Watermarks::refuse(Bar& bar, PageRange range) {
  ++bar.offloaded_faults;
  uint64_t page = range.first;
  while (page < range.end() && bar.pages[page].resident) ++page;
  press_down(bar, std::max(page, bar.limit));
}

void Watermarks::mapped(Bar& bar, uint64_t page) {
  MEMX_CHECK(page < bar.watermark && !bar.pages[page].resident);
  bar.pages[page].resident = true;
  resident_bytes_ += bar.page_size;
}

void Watermarks::evicted(Bar& bar, uint64_t page) {
  MEMX_CHECK(bar.pages[page].evictable());
  bar.pages[page].resident = false;
  resident_bytes_ -= bar.page_size;
  ++bar.evicted_pages;
}

void Watermarks::pin(Bar& bar, PageRange range) {
  MEMX_CHECK(bar.missing(range) == 0);
  for (uint64_t page = range.first; page < range.end(); ++page) ++bar.pages[page].pins;
}

void Watermarks::unpin(Bar& bar, PageRange range) {
  MEMX_CHECK(bar.pinned(range));
  for (uint64_t page = range.first; page < range.end(); ++page) --bar.pages[page].pins;
}

size_t Watermarks::rank(const Bar& bar) const {
  return std::ranges::find(bars_, &bar) - bars_.begin();
}

uint64_t Watermarks::evictable_from(size_t first_rank) const {
  uint64_t bytes = 0;
  for (size_t i = first_rank; i < bars_.size(); ++i) bytes += evictable_above(*bars_[i], 0);
  return bytes;
}

uint64_t Watermarks::squeeze_from(size_t first_rank, uint64_t bytes) {
  uint64_t gained = 0;
  for (size_t i = bars_.size(); i > first_rank; --i) {
    gained += lower(*bars_[i - 1], 0, left_after(bytes, gained));
  }
  return gained;
}

}  // namespace memx::gpu
