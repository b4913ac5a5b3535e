// The process's account of the memory that memx uses.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "core/units.h"

namespace memx {

/// The least that can be set, and the least that memx chooses by itself.
inline constexpr uint64_t kMinimumBudget = 16 * kMiB;

/// Counts only: those who take memory decide whether there is room. Thread-safe.
class Budget {
 public:
  enum class Use { kResident, kPool, kBuffers, kBookkeeping, kPinned };

  void charge(Use use, uint64_t bytes) {
    by_use_[static_cast<size_t>(use)] += bytes;
    const uint64_t total = left_after(used_ += bytes, promised_);
    for (uint64_t peak = peak_; total > peak && !peak_.compare_exchange_weak(peak, total);) {
    }
  }
  void refund(Use use, uint64_t bytes) {
    by_use_[static_cast<size_t>(use)] -= bytes;
    used_ -= bytes;
  }
  /// Charges pinned memory that is not taken until keep_promise(), and so is not yet in the peak.
  void promise(uint64_t bytes) {
    promised_ += bytes;
    charge(Use::kPinned, bytes);
  }
  void keep_promise(uint64_t bytes) {
    promised_ -= bytes;
    charge(Use::kPinned, 0);
  }
  /// Brings a charge that `charged` records up to date. The caller guards `charged`.
  void recharge(Use use, uint64_t& charged, uint64_t bytes) {
    if (bytes > charged) charge(use, bytes - charged);
    if (bytes < charged) refund(use, charged - bytes);
    charged = bytes;
  }

  uint64_t used() const { return used_; }
  /// Without what is only promised.
  uint64_t taken() const { return left_after(used_, promised_); }
  uint64_t used(Use use) const { return by_use_[static_cast<size_t>(use)]; }
  uint64_t peak() const { return peak_; }
  void restart_peak() { peak_ = used(); }

  uint64_t limit() const { return limit_; }
  void set_limit(uint64_t bytes) { limit_ = bytes; }

 private:
  std::array<std::atomic<uint64_t>, 5> by_use_{};
  std::atomic<uint64_t> used_ = 0;
  std::atomic<uint64_t> promised_ = 0;
  std::atomic<uint64_t> peak_ = 0;
  std::atomic<uint64_t> limit_ = 0;
};

}  // namespace memx
