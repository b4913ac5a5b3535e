// The order in which a model's tensors are used, and how each of them is read.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/units.h"

namespace memx {

using FrameTest = std::function<bool(uint32_t frame)>;

/// One tensor, or the small ones that begin in one frame. Neighbours may share a frame.
struct Stage {
  enum class Reading : uint8_t { kUnknown, kInParts, kMostlyWhole, kWhole };

  uint64_t first_page = 0;
  uint32_t first_frame = 0;
  uint32_t end_frame = 0;
  Reading reading = Reading::kUnknown;
  /// Reads in a row that went to some place in it and no further.
  uint8_t look_ups = 0;
  /// Where the second and later of the threads that split it began last time, ascending.
  std::vector<uint32_t> entries = {};

  /// So few frames that they are always fetched together.
  bool is_small() const { return end_frame - first_frame <= 3; }
  bool is_read_whole() const { return is_small() || reading >= Reading::kMostlyWhole; }
  bool is_read_in_parts() const { return !is_small() && reading == Reading::kInParts; }
};

/// After a stage comes its neighbour, or the one that its readers jumped to last time. Makes no
/// system calls and reads no clock. Not thread-safe.
class Route {
 public:
  static constexpr uint32_t kNowhere = UINT32_MAX;

  enum class Trust : uint8_t {
    /// The way on has changed, and has not been the same twice since.
    kFickle,
    kGuess,
    kSure,
  };
  struct Next {
    uint32_t stage;
    Trust trust;
  };

  /// `tensors` are ascending.
  Route(std::span<const PageRange> tensors, uint64_t page_count);

  Stage& operator[](uint32_t stage) { return stages_[stage]; }
  const Stage& operator[](uint32_t stage) const { return stages_[stage]; }
  uint32_t stage_at(uint64_t page) const;
  Next after(uint32_t stage) const;
  uint64_t footprint() const;

  /// The stages between two, if a reader could have gone from one to the other without a fault.
  std::optional<std::vector<uint32_t>> way(uint32_t from, uint32_t to,
                                           const FrameTest& is_mapped) const;
  void learn(uint32_t from, uint32_t to);

 private:
  struct Link {
    uint32_t jump = kNowhere;
    Trust trust = Trust::kGuess;
    /// Set by going on to the neighbour, and worn down by jumping.
    uint8_t onward = 0;
  };

  Next neighbour_of(uint32_t stage) const;
  std::optional<std::vector<uint32_t>> walk(uint32_t from, uint32_t to, bool take_jumps,
                                            const FrameTest& is_mapped) const;

  std::vector<Stage> stages_;
  std::vector<Link> links_;
};

}  // namespace memx
