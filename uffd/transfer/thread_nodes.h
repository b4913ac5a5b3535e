// The NUMA nodes of the threads that fault.
#pragma once

#include <array>
#include <atomic>

#include "core/clock.h"
#include "core/host/numa.h"

namespace memx {

/// The kernel tells where another thread runs only in /proc, which takes longer to read than a
/// fault to serve. Threads seldom change nodes, so the answer is kept a while. Thread-safe, and
/// takes no lock.
class ThreadNodes {
 public:
  static constexpr std::chrono::milliseconds kMemory{100};

  ThreadNodes(const Numa& numa, const Clock& clock) : numa_(numa), clock_(clock) {}

  Node node_of(pid_t thread);

 private:
  struct Sighting {
    /// The kernel's numbers have 22 bits.
    uint32_t thread : 24;
    uint32_t node : 8;
    /// In milliseconds, wrapping round.
    uint32_t time;
  };

  const Numa& numa_;
  const Clock& clock_;
  /// By the low bits of the number, in which the threads of a team differ.
  std::array<std::atomic<Sighting>, 1024> sightings_{};
};

}  // namespace memx
