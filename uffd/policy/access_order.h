// The order in which threads go through a model's frames, learned from their faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace memx {

/// Each frame has a successor: the frame that a thread wanted after it last time, or else its
/// neighbour. Makes no system calls and reads no clock. Not thread-safe.
class AccessOrder {
 public:
  static constexpr uint32_t kNoFrame = UINT32_MAX;

  /// One thread's progress.
  struct Trail {
    uint32_t frame = kNoFrame;
    /// Rises with each right prediction and halves with a wrong one.
    uint32_t confidence = 0;
  };

  struct Prediction {
    uint32_t frame;
    /// The way there has been seen before.
    bool sure;
  };

  /// Whether a thread can use the frame without a fault.
  using IsMapped = std::function<bool(uint32_t frame)>;

  explicit AccessOrder(size_t frame_count) : links_(frame_count) {}

  /// Moves the trail to `frame`. `expected` says that it had been read ahead for some thread.
  /// Returns the mapped frames that the thread must have used on its way.
  std::vector<uint32_t> observe(Trail& trail, uint32_t frame, bool expected,
                                const IsMapped& is_mapped);

  /// The next `depth` frames that `skip` does not name, or fewer if the trail has not earned that
  /// many guesses.
  std::vector<Prediction> predict(const Trail& trail, size_t depth, const IsMapped& skip) const;

 private:
  struct Link {
    uint32_t next = kNoFrame;
    bool sure = false;
  };

  uint32_t successor(uint32_t frame) const;

  std::vector<Link> links_;
};

}  // namespace memx
