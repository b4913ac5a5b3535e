// What a process tells those who watch it. These structs are the block's layout: see block.h.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "core/units.h"

namespace memx::watch {

inline constexpr size_t kMostAreas = 256;
inline constexpr size_t kMostCells = 128;
inline constexpr size_t kMostBuckets = 128;
inline constexpr size_t kMostNodes = 64;

/// Any bytes but NUL, which pads it.
template <size_t kCapacity>
class Text {
 public:
  Text() = default;
  /// Keeps the end of what is too long, since that tells paths apart.
  explicit Text(std::string_view text) {
    if (text.size() > kCapacity) {
      text.remove_prefix(text.size() - kCapacity);
      const auto continues_a_character = [](char byte) { return (byte & 0xc0) == 0x80; };
      for (int i = 0; i < 3 && continues_a_character(text.front()); ++i) text.remove_prefix(1);
    }
    text.copy(bytes_.data(), kCapacity);
  }

  std::string_view view() const {
    const std::string_view all(bytes_.data(), kCapacity);
    return all.substr(0, all.find('\0'));
  }

 private:
  std::array<char, kCapacity> bytes_{};
};

/// Where pages are, at their plain size. Each page counts once, in the fastest place that has it.
struct Split {
  uint64_t resident_bytes = 0;
  uint64_t pool_bytes = 0;
  uint64_t disk_bytes = 0;
  uint64_t untouched_bytes = 0;
  /// What the pages of `pool_bytes` and `disk_bytes` take there.
  uint64_t encoded_bytes = 0;

  uint64_t total() const { return resident_bytes + pool_bytes + disk_bytes + untouched_bytes; }
  Split& operator+=(const Split& other) {
    resident_bytes += other.resident_bytes;
    pool_bytes += other.pool_bytes;
    disk_bytes += other.disk_bytes;
    untouched_bytes += other.untouched_bytes;
    encoded_bytes += other.encoded_bytes;
    return *this;
  }
};

/// One of the equal parts of a residency map: shares of kWhole. The rest is untouched.
struct Cell {
  static constexpr uint8_t kWhole = 255;
  uint8_t pinned = 0;
  uint8_t resident = 0;
  uint8_t pool = 0;
  uint8_t disk = 0;

  /// `pinned_bytes` are among the resident ones.
  static Cell of(const Split& split, uint64_t pinned_bytes = 0) {
    uint64_t sum = 0;
    uint64_t given = 0;
    // Rounds the running sum, so that the shares of a cell without untouched pages make a whole.
    const auto share = [&](uint64_t bytes) {
      sum += bytes;
      const uint64_t reached = sum * kWhole / std::max<uint64_t>(split.total(), 1);
      return static_cast<uint8_t>(reached - std::exchange(given, reached));
    };
    return {share(pinned_bytes), share(split.resident_bytes - pinned_bytes),
            share(split.pool_bytes), share(split.disk_bytes)};
  }
};

/// A model, a context or a VBAR.
struct Area {
  /// kLoose is for the allocations that have no context.
  enum class Kind : uint32_t { kModel, kContext, kLoose, kVbar };

  Kind kind = Kind::kModel;
  /// 0 if it is empty, or has not been surveyed yet.
  uint32_t cell_count = 0;
  Text<256> name;
  uint64_t size_bytes = 0;
  /// The pages of a VBAR that are not on the GPU count as untouched.
  Split split;

  // Of a context. A quota of 0 is none.
  uint64_t quota_bytes = 0;
  uint64_t allocations = 0;
  uint64_t quota_refusals = 0;

  // Of a VBAR. Priority 0 is the device's highest.
  uint64_t device = 0;
  uint64_t priority = 0;
  uint64_t watermark_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t faults = 0;
  /// Those that found no room on the GPU.
  uint64_t offloaded_faults = 0;
  uint64_t evicted_bytes = 0;

  std::array<Cell, kMostCells> cells{};
};

/// The stalls that were too long for the bucket before, and no longer than the limit.
struct Bucket {
  uint64_t limit_nanoseconds = 0;
  uint64_t count = 0;
};

/// The pool's memory on one NUMA node.
struct Placement {
  uint64_t node = 0;
  uint64_t bytes = 0;
};

/// The whole process. Fields that memx_counters_t has too mean the same.
struct Totals {
  /// As the process itself sees it. Others that hold the block are not its owners.
  uint64_t pid = 0;
  /// On the process's steady clock.
  uint64_t time_nanoseconds = 0;
  uint64_t next_update_in_nanoseconds = 0;
  /// Empty in a process that has only VBARs.
  Text<16> fault_backend;
  Text<16> io_engine;

  uint64_t budget_bytes = 0;
  /// The largest budget that the machine and the process's cgroups have room for; 0 if unknown.
  uint64_t reachable_budget_bytes = 0;
  uint64_t managed_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t peak_used_bytes = 0;
  uint64_t resident_bytes = 0;
  uint64_t pool_bytes = 0;
  uint64_t buffer_bytes = 0;
  uint64_t bookkeeping_bytes = 0;
  uint64_t held_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t shared_bytes = 0;
  uint64_t proportional_bytes = 0;
  uint64_t spilled_bytes = 0;
  /// Dead bytes between the pool's pages.
  uint64_t pool_hole_bytes = 0;

  uint64_t faults = 0;
  /// Summed over threads; the part of that spent on reads; and the time in which any was stalled.
  uint64_t stall_nanoseconds = 0;
  uint64_t disk_stall_nanoseconds = 0;
  uint64_t waiting_nanoseconds = 0;
  uint64_t disk_read_bytes = 0;
  uint64_t disk_written_bytes = 0;
  uint64_t evicted_bytes = 0;
  uint64_t read_ahead_frames = 0;
  uint64_t read_ahead_hits = 0;
  uint64_t overdrafts = 0;
  /// Of the VBARs that there are now.
  uint64_t vbar_faults = 0;
  uint64_t vbar_offloaded_faults = 0;

  /// Of all areas in host memory, also those for which the block has no room.
  Split split;
  /// The cores and NUMA nodes that the pager works on.
  uint64_t core_count = 1;
  uint64_t node_count = 1;
  uint64_t model_count = 0;
  uint64_t model_bytes = 0;
  /// The part of that which is multiplied from its stored form.
  uint64_t multiplied_bytes = 0;
  /// The allocated pages that are not untouched. Unlike `split`, this never lags.
  uint64_t touched_heap_bytes = 0;
  uint64_t omitted_areas = 0;

  uint32_t placement_count = 0;
  uint32_t bucket_count = 0;
  std::array<Placement, kMostNodes> placements{};
  std::array<Bucket, kMostBuckets> buckets{};
};

struct Figures {
  Totals totals;
  std::vector<Area> areas;
};

}  // namespace memx::watch
