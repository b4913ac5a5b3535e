#pragma once

#include <cstdint>

namespace memx {

/// What a fault says about the way in which frames are used.
enum class Rhythm : uint8_t {
  kOneCycle,
  /// Several teams each go round in their own time.
  kSeveralCycles,
  kRandom,
};

}  // namespace memx
