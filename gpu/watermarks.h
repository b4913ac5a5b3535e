// Decides which VBAR pages of a device may be resident. It calls no driver and reads no clock.
#pragma once

#include <optional>
#include <vector>

#include "core/units.h"

namespace memx::gpu {

/// Pressure only ever lowers watermarks. A page that is then resident above one, and not pinned, is
/// a stray: the caller evicts it and says so. Not thread-safe.
class Watermarks {
 public:
  struct Page {
    /// pins > 0 implies resident.
    uint64_t pins = 0;
    bool resident = false;

    bool evictable() const { return resident && pins == 0; }
  };

  /// One VBAR, changed only by Watermarks. watermark <= ceiling <= pages.size()
  struct Bar {
    Bar(uint64_t page_count, uint64_t page_bytes)
        : page_size(page_bytes), pages(page_count), watermark(page_count), ceiling(page_count) {}

    uint64_t missing(PageRange range) const;
    bool pinned(PageRange range) const;
    bool stray(uint64_t page) const { return page >= watermark && pages[page].evictable(); }

    const uint64_t page_size;
    std::vector<Page> pages;
    uint64_t watermark;
    /// Pressure stops here.
    uint64_t limit = 0;
    /// Rising stops here.
    uint64_t ceiling;

    /// Also the clock of the three fields below.
    uint64_t faults = 0;
    /// Set while pressure has not undone the latest rise.
    std::optional<uint64_t> risen_at;
    uint64_t patience = 0;
    uint64_t no_rise_before = 0;

    uint64_t offloaded_faults = 0;
    uint64_t evicted_pages = 0;
  };

  /// A rise that pressure undoes delays the next by this many faults, and four times as many on
  /// each repeat. Otherwise memory that comes and goes with every pass would evict with every pass.
  static constexpr uint64_t kLeastPatience = 64;
  static constexpr uint64_t kMostPatience = 16384;

  /// Highest priority first.
  const std::vector<Bar*>& bars() const { return bars_; }
  size_t rank(const Bar& bar) const;
  uint64_t resident_bytes() const { return resident_bytes_; }
  /// What squeeze() could get.
  uint64_t evictable_bytes() const { return evictable_from(0); }

  /// Also adds a new one.
  void prioritize(Bar& bar);
  void deprioritize(Bar& bar);
  void remove(Bar& bar);

  void set_limit(Bar& bar, uint64_t pages);
  void set_watermark(Bar& bar, uint64_t pages);
  /// Makes strays of `bytes` of the bar, as far as possible, and sets its ceiling there.
  void give_up(Bar& bar, uint64_t bytes);
  /// Makes strays of `bytes`, from the lowest priority up. False if it found none.
  bool squeeze(uint64_t bytes);
  /// Ends the delays before rising, after a change that makes their cause history.
  void forget_pressure();

  enum class Need { kNothing, kRoom, kTemporary };
  /// The first step of every fault.
  Need begin_fault(Bar& bar, PageRange range);
  /// After Need::kRoom, with no strays and `room` bytes to spare, or lacking if negative. True if
  /// the range fits once the new strays are gone. False changes nothing.
  bool admit(Bar& bar, PageRange range, int64_t room);
  /// As squeeze(), but only among pages of lower priority than the range.
  bool squeeze_for(Bar& bar, PageRange range, uint64_t bytes);
  /// The range found no room: the watermark drops to its first missing page.
  void refuse(Bar& bar, PageRange range);

  void mapped(Bar& bar, uint64_t page);
  void evicted(Bar& bar, uint64_t page);
  void pin(Bar& bar, PageRange range);
  void unpin(Bar& bar, PageRange range);

 private:
  uint64_t evictable_from(size_t first_rank) const;
  uint64_t squeeze_from(size_t first_rank, uint64_t bytes);

  std::vector<Bar*> bars_;
  /// The sum over bars_.
  uint64_t resident_bytes_ = 0;
};

}  // namespace memx::gpu
