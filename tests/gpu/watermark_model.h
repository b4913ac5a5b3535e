// The rules of docs/gpu.md, written for plainness: one page at a time, and trials on a copy.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace memx::test {

/// Sizes are in units of the smallest page. Not thread-safe.
struct WatermarkModel {
  struct Bar {
    int id;
    int page_units;
    /// -1 for a missing page.
    std::vector<int> pins;
    int watermark = static_cast<int>(pins.size());
    int ceiling = watermark;
    int limit = 0;
    int faults = 0;
    int patience = 0;
    int wait_until = 0;
    bool risen = false;

    int size() const { return static_cast<int>(pins.size()); }
    int missing(int first, int end) const {
      return page_units *
             static_cast<int>(std::count(pins.begin() + first, pins.begin() + end, -1));
    }
    int loaded() const { return size() * page_units - missing(0, size()); }
    void forget() {
      patience = wait_until = 0;
      risen = false;
    }
    void sweep() { std::replace(pins.begin() + watermark, pins.end(), 0, -1); }
    void set_watermark(int pages) {
      watermark = ceiling = std::min(pages, size());
      forget();
      sweep();
    }
    /// One page down, if the floor and the limit allow.
    bool press(int floor = 0) {
      if (watermark <= std::max(floor, limit)) return false;
      --watermark;
      sweep();
      if (risen) {
        patience = std::clamp(patience * 4, 64, 16384);
        wait_until = faults + patience;
        risen = false;
      }
      return true;
    }
    std::string picture() const {
      std::string text;
      for (const int count : pins) text += count < 0 ? '.' : count == 0 ? 'r' : 'P';
      return text.insert(watermark, "|");
    }
  };

  int card;
  int budget = card;
  int headroom = 0;
  int foreign = 0;
  int allocated = 0;
  /// Highest priority first.
  std::vector<Bar> bars = {};

  Bar& bar(int id) { return *std::ranges::find(bars, id, &Bar::id); }
  int used() const {
    int units = allocated;
    for (const Bar& each : bars) units += each.loaded();
    return units;
  }
  int card_free() const { return std::max(card - foreign - used(), 0); }
  int room() const { return std::min(budget - used(), card_free() - headroom); }

  /// Presses the lowest VBAR that can give, but none above `id`, and that one not below `floor`.
  bool press(std::optional<int> id = {}, int floor = 0) {
    for (auto each = bars.rbegin(); each != bars.rend(); ++each) {
      if (each->id == id) return each->press(floor);
      if (each->press()) return true;
    }
    return false;
  }
  void settle(int wanted = 0) {
    while (room() < wanted && press()) {
    }
  }
  void forget() { std::ranges::for_each(bars, &Bar::forget); }

  Bar take(int id) {
    Bar taken = bar(id);
    std::erase_if(bars, [id](const Bar& each) { return each.id == id; });
    return taken;
  }

  bool fault(int id, int first, int end) {
    Bar& self = bar(id);
    ++self.faults;
    if (end > self.watermark && (end > self.ceiling || self.faults <= self.wait_until))
      return false;
    if (end > self.watermark || self.missing(first, end) > 0) {
      settle();
      WatermarkModel trial = *this;
      while (trial.room() < self.missing(std::min(first, self.watermark), end)) {
        if (trial.press(id, end)) continue;
        while (first < end && self.pins[first] >= 0) ++first;
        while (self.press(first)) {
        }
        return false;
      }
      self.risen |= end > self.watermark;
      self.watermark = std::max(self.watermark, end);
      while (room() < self.missing(first, end)) press(id, end);
    }
    for (int page = first; page < end; ++page) self.pins[page] = std::max(self.pins[page], 0) + 1;
    return true;
  }

  void unpin(int id, int first, int end) {
    for (int page = first; page < end; ++page) --bar(id).pins[page];
    bar(id).sweep();
  }

  bool allocate(int units) {
    WatermarkModel trial = *this;
    while (trial.press()) {
    }
    if (units > std::min(budget - trial.used(), trial.card_free())) return false;
    settle(units);
    allocated += units;
    return true;
  }
};

}  // namespace memx::test
