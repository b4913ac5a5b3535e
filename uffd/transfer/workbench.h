#pragma once

#include <array>

#include "capsule/view/splicer.h"
#include "core/codec/codec.h"

namespace memx {

/// A thread's codec state.
struct Workbench {
  static Workbench& of_this_thread();

  Encoder encoder;
  Decoder decoder;
  Splicer splicer{decoder};
  alignas(64) std::array<std::byte, kPageSize> scratch;
  /// Pages on their way to FaultBackend::copy(); few, so that they stay in the cache.
  alignas(64) std::array<std::byte, 4 * kPageSize> staging;
};

}  // namespace memx
