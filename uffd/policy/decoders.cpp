#include "uffd/policy/decoders.h"

#include <algorithm>

#include "core/units.h"

namespace memx {

size_t decoders_to_run(const DecoderDemand& demand) {
  const size_t free = left_after(demand.cores, demand.running_readers);
  // One reader that waits holds up its whole team, so then every frame gets a decoder. Until then a
  // short queue does no harm. Readers keep half of the cores: their faults start the next reads.
  constexpr size_t kHarmlessQueue = 2;
  const size_t taken = demand.reader_waits
                           ? std::min(demand.backlog, demand.cores / 2)
                           : std::min(demand.backlog / kHarmlessQueue, demand.cores / 4);
  return std::max<size_t>(std::min(std::max(free, taken), demand.most), 1);
}

// A core decodes a few GB/s, so 64 are enough for any node's memory. Where memory policies are
// refused, all of a machine is one node.
size_t workers_for(size_t cores) {
  return std::clamp<size_t>(cores, 2, std::clamp<size_t>(cores / 2, 16, 64));
}

}  // namespace memx
