#pragma once

#include <algorithm>
#include <bit>

#include "core/units.h"

namespace memx {

/// A set of the pages of one frame. Iterating gives their numbers in the frame, lowest first.
class PageMask {
 public:
  constexpr PageMask() = default;

  static constexpr PageMask all() { return PageMask(~Bits{0}); }
  static constexpr PageMask only(size_t page) { return PageMask(Bits{1} << page); }
  /// Pages `first` to `end` - 1, as far as they are in the frame.
  static constexpr PageMask between(uint64_t first, uint64_t end) {
    return below(end) - below(first);
  }
  /// The pages of `range` that lie in frame number `frame`.
  static constexpr PageMask of(PageRange range, uint64_t frame) {
    const uint64_t base = frame * kPagesPerFrame;
    return between(left_after(range.first, base), left_after(range.end(), base));
  }

  constexpr bool any() const { return bits_ != 0; }
  constexpr bool none() const { return bits_ == 0; }
  constexpr bool full() const { return bits_ == ~Bits{0}; }
  constexpr bool has(size_t page) const { return ((bits_ >> page) & 1) != 0; }
  constexpr size_t count() const { return std::popcount(low()) + std::popcount(high()); }
  constexpr size_t runs() const { return PageMask(bits_ & ~(bits_ << 1)).count(); }
  constexpr size_t bytes() const { return count() * kPageSize; }
  /// kPagesPerFrame if there is none.
  constexpr size_t first() const {
    return low() != 0 ? std::countr_zero(low()) : 64 + std::countr_zero(high());
  }
  /// The first unbroken run of pages, cut to `longest`.
  constexpr PageMask first_run(size_t longest = kPagesPerFrame) const {
    const size_t start = first();
    const size_t gap = (all() - *this - below(start)).first();
    return between(start, std::min(gap, start + longest));
  }

  /// Calls `action` with the bytes of each run, in a frame that starts at `base`.
  template <class Action>
  void for_each_run(std::byte* base, Action action) const {
    for (PageMask rest = *this; rest.any();) {
      const PageMask run = rest.first_run();
      action(MutableBytes(base + run.first() * kPageSize, run.bytes()));
      rest -= run;
    }
  }

  friend constexpr PageMask operator&(PageMask a, PageMask b) {
    return PageMask(a.bits_ & b.bits_);
  }
  friend constexpr PageMask operator|(PageMask a, PageMask b) {
    return PageMask(a.bits_ | b.bits_);
  }
  friend constexpr PageMask operator-(PageMask a, PageMask b) {
    return PageMask(a.bits_ & ~b.bits_);
  }
  constexpr PageMask& operator&=(PageMask other) { return *this = *this & other; }
  constexpr PageMask& operator|=(PageMask other) { return *this = *this | other; }
  constexpr PageMask& operator-=(PageMask other) { return *this = *this - other; }
  friend constexpr bool operator==(PageMask, PageMask) = default;

  // A mask is its own iterator: the pages that are still to come.
  constexpr PageMask begin() const { return *this; }
  static constexpr PageMask end() { return {}; }
  constexpr size_t operator*() const { return first(); }
  constexpr void operator++() { bits_ &= bits_ - 1; }

 private:
  using Bits = unsigned __int128;
  static_assert(sizeof(Bits) * 8 == kPagesPerFrame);

  explicit constexpr PageMask(Bits bits) : bits_(bits) {}
  static constexpr PageMask below(uint64_t page) {
    return page >= kPagesPerFrame ? all() : PageMask((Bits{1} << page) - 1);
  }
  constexpr uint64_t low() const { return static_cast<uint64_t>(bits_); }
  constexpr uint64_t high() const { return static_cast<uint64_t>(bits_ >> 64); }

  Bits bits_ = 0;
};

}  // namespace memx
