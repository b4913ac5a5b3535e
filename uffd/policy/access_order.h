// The order in which threads go through a model's frames, learned from their faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace memx {

/// After a frame comes its neighbour, or the frame that a thread jumped to last time. Threads that
/// split a tensor meet in a frame that one of them jumps from and the other goes on from, so a jump
/// remembers whose it is. A jump is learned only once the thread has not come back from it: the
/// look-up of a row or of a small tensor is a detour, and leaves the order as it was. Makes no
/// system calls and reads no clock. Not thread-safe.
class AccessOrder {
 public:
  static constexpr uint32_t kNoFrame = UINT32_MAX;

  /// One thread's progress.
  struct Trail {
    uint16_t thread = 0;
    uint32_t frame = kNoFrame;
    /// Rises with each right prediction and halves with a wrong one.
    uint32_t confidence = 0;
    uint64_t last_fault = 0;
    /// Set while the latest step is a jump that was not foreseen: where it came from.
    uint32_t jumped_from = kNoFrame;
  };

  struct Sighting {
    uint32_t frame;
    /// Some thread's read-ahead or fault had brought it in already.
    bool expected = false;
    /// The threads that are faulting.
    size_t readers = 1;
  };

  struct Prediction {
    uint32_t frame;
    /// The way there has been seen before.
    bool sure;
  };

  struct Lesson {
    /// The mapped frames that the thread must have used on its way.
    std::vector<uint32_t> passed;
    /// It has left the predicted way for good.
    bool turned = false;
  };

  using FrameTest = std::function<bool(uint32_t frame)>;

  explicit AccessOrder(size_t frame_count) : links_(frame_count) {}

  /// Moves the trail. `is_mapped` says whether a frame can be used without a fault.
  Lesson observe(Trail& trail, Sighting sighting, const FrameTest& is_mapped);

  /// The next `depth` frames that `skip` does not name, or fewer if the trail has not earned that
  /// many guesses.
  std::vector<Prediction> predict(const Trail& trail, size_t depth, const FrameTest& skip) const;

 private:
  struct Link {
    uint32_t jump = kNoFrame;
    uint16_t jumper = 0;
    bool jump_is_sure = false;
    /// Set by going on to the neighbour, and worn down by jumping.
    uint8_t onward = 0;

    bool jumps(uint16_t thread) const {
      return jump != kNoFrame && (onward == 0 || (jumper == thread && jump_is_sure));
    }
  };

  uint32_t successor(uint32_t frame, uint16_t thread, bool take_jumps) const;
  /// The frames from `from` up to but without `to`; empty unless all between are mapped.
  std::vector<uint32_t> way(uint32_t from, uint32_t to, uint16_t thread, bool take_jumps,
                            const FrameTest& is_mapped) const;
  /// Learns the way if there is one, and notes the frames between.
  bool follow(uint32_t from, uint32_t to, uint16_t thread, const FrameTest& is_mapped,
              Lesson& lesson);
  void learn_step(uint32_t from, uint32_t to, uint16_t thread);

  std::vector<Link> links_;
  uint64_t faults_ = 0;
};

}  // namespace memx
