#include "uffd/transfer/thread_nodes.h"

namespace memx {

Node ThreadNodes::node_of(pid_t thread) {
  if (numa_.node_count() == 1) return Node{0};
  const auto number = static_cast<uint32_t>(thread);
  const auto now =
      static_cast<uint32_t>(clock_.now().time_since_epoch() / std::chrono::milliseconds(1));
  std::atomic<Sighting>& place = sightings_[number % sightings_.size()];
  if (const Sighting seen = place; seen.thread == number && now - seen.time < kMemory.count()) {
    return static_cast<Node>(seen.node);
  }
  const Node node = numa_.node_of_thread(thread);
  place = {number & 0xffffff, static_cast<uint8_t>(node), now};
  return node;
}

}  // namespace memx
