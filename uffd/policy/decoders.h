// How many threads decode. Makes no system calls and reads no clock.
#pragma once

#include <cstddef>

namespace memx {

struct DecoderDemand {
  size_t cores = 1;
  /// Threads that have faulted lately and are not waiting for a frame. They may only be spinning
  /// for one that is.
  size_t running_readers = 0;
  bool reader_waits = false;
  /// Frames that are being decoded, or are ready to be.
  size_t backlog = 0;
  /// What the budget's reserve allows.
  size_t most = 1;
};

/// On all nodes together; at least 1. Decoders get the cores that no reader uses, and take some of
/// the readers' as the backlog grows.
size_t decoders_to_run(const DecoderDemand& demand);

/// The handlers, and as many decoders, for a node of which the process can use that many cores.
size_t workers_for(size_t cores);

}  // namespace memx
