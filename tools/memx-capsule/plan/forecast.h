// Where a model would lie under a budget, and how long a pass over it would take on this machine.
#pragma once

#include "capsule/image.h"
#include "capsule/progress.h"
#include "core/host/settings.h"

namespace memx::tool {

/// Sizes are plain bytes. Plain data.
struct Forecast {
  /// resident + pooled + on_disk is the size of the tensors.
  uint64_t resident = 0;
  uint64_t pooled = 0;
  uint64_t on_disk = 0;
  /// What the pooled bytes take in memory.
  uint64_t pool_size = 0;
  /// For one thread to read every byte, once the first passes have settled what stays.
  double seconds = 0;
};

/// What the pager takes from a budget before it divides the rest: a frame for each decoder, and its
/// records.
uint64_t pager_overhead(uint64_t budget, uint64_t frames);

/// Not thread-safe.
class Forecaster {
 public:
  /// Measures how fast plain memory is read. No measurement takes more memory than the budget of
  /// `settings`, which must have one, or much more than `spare_memory`.
  static Result<Forecaster> create(const Image& model, const Settings& settings,
                                   uint64_t spare_memory, Progress progress);

  bool fits() const { return kept_frames_ >= frames_; }
  double seconds_in_plain_memory() const { return seconds_per_frame_ * frames_of_tensors(); }

  /// For the model stored as `pages` are, which may be all of it or a sample. Unless it fits, this
  /// runs the pager for a second or two, on a scale model that misses as large a share. `stage` is
  /// for the progress.
  Result<Forecast> forecast(const Image& pages, std::string_view stage) const;

 private:
  struct Trial {
    uint64_t frames = 0;
    uint64_t budget = 0;
    double seconds = 0;
    uint64_t pooled = 0;
    uint64_t pool_size = 0;
  };

  Forecaster(const Image& model, Settings settings, uint64_t spare_memory, Progress progress);

  double frames_of_tensors() const { return static_cast<double>(tensor_bytes_) / kFrameSize; }
  Trial choose_trial(double disk_rate) const;
  Trial scale_down(double bytes_per_pass) const;
  Status run(const Image& pages, std::string_view stage, Trial& trial) const;

  Settings settings_;
  uint64_t budget_;
  uint64_t spare_memory_;
  Progress progress_;
  uint64_t tensor_bytes_ = 0;
  uint64_t frames_;
  /// What the pager's policy gives the model before there is a pool.
  uint64_t kept_frames_ = 0;
  uint64_t ring_ = 0;
  double seconds_per_frame_ = 0;
};

}  // namespace memx::tool
