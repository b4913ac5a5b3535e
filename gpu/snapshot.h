// What the GPUs hold now, for monitoring.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace memx::gpu {

inline constexpr uint8_t kPageResident = 1;
inline constexpr uint8_t kPagePinned = 2;

struct VbarSnapshot {
  /// Counts from 1 in the process, and is never used again.
  uint64_t id = 0;
  /// May be empty.
  std::string name;
  uint64_t size_bytes = 0;
  uint64_t page_bytes = 0;
  /// 0 is the device's highest priority.
  uint64_t rank = 0;
  uint64_t watermark_pages = 0;
  uint64_t limit_pages = 0;
  uint64_t resident_pages = 0;
  uint64_t pinned_pages = 0;
  /// kPageResident and kPagePinned, for each page.
  std::vector<uint8_t> pages;

  // Counters.
  uint64_t faults = 0;
  uint64_t offloaded_faults = 0;
  uint64_t evicted_pages = 0;
};

struct DeviceSnapshot {
  int ordinal = 0;
  /// The card's size unless a lower budget is set. It covers mapped_bytes + allocated_bytes.
  uint64_t budget_bytes = 0;
  uint64_t headroom_bytes = 0;
  /// The resident pages of all VBARs.
  uint64_t mapped_bytes = 0;
  /// Plain allocations.
  uint64_t allocated_bytes = 0;
  /// By rank.
  std::vector<VbarSnapshot> vbars;
};

/// The devices in use, by ordinal: none before the first GPU call, or in a forked child. Never
/// calls the driver or waits for a thread that does. Thread-safe.
std::vector<DeviceSnapshot> snapshot();

}  // namespace memx::gpu
