// The parts of the pager, and the claims through which they share frames.
#pragma once

#include <condition_variable>

#include "uffd/fault_handler.h"
#include "uffd/frame_slots.h"
#include "uffd/governor.h"
#include "uffd/idle_sweep.h"
#include "uffd/keeper.h"
#include "uffd/map_relief.h"
#include "uffd/rate_meter.h"
#include "uffd/read_buffers.h"
#include "uffd/read_gate.h"
#include "uffd/readers.h"
#include "uffd/reclaimer.h"
#include "uffd/refusals.h"
#include "uffd/residency.h"
#include "uffd/spill/spill.h"
#include "uffd/stalls.h"
#include "uffd/worker_pool.h"

namespace memx {

/// Lock order: `mutex`, then the pool's, then any other. Managed memory is never touched under
/// `mutex`, and under a claim only where it is known to be mapped. A function that takes a Lock&
/// may release it on the way.
struct Machinery {
  Machinery(std::unique_ptr<FaultBackend> fault_backend, const Settings& settings,
            MemoryProbe probe);
  ~Machinery();

  /// Once, and again in a forked child.
  Status start_threads();

  // These need `mutex`.
  std::shared_ptr<Region> region_at(const std::byte* address) const;
  const Shares& divide_budget(Time now);
  /// Kept free, since decoding or storing a frame takes memory before it frees any.
  uint64_t reserve() const { return reserve_under(budget.limit()); }
  uint64_t reserve_under(uint64_t limit) const;
  /// What may be held under `limit`, so that there is still room to work.
  uint64_t most_held(uint64_t limit) const;

  void claim(Frame& frame);
  /// Ends a claim and wakes those who waited for it. The frame may be gone on return, unless the
  /// caller has a reference to its region. `read_until` is when the claim's reads ended, if it had
  /// any.
  void release(Lock& lock, Frame& frame, Time read_until = {});
  /// Lets as many decoders run as there are cores that no reader is using.
  void pace_decoders();
  void wait_for_claim(Lock& lock, const Frame& frame);

  // These are thread-safe.
  const Numa numa = Numa::probe();
  const unsigned cores;
  const unsigned wanted_threads;
  const IoEngine::Kind wanted_io;
  /// Random, so that no data is bound to fool the stamps.
  const uint64_t stamp_seed;
  const std::unique_ptr<FaultBackend> backend;
  std::unique_ptr<IoEngine> io;
  Budget budget;
  Governor governor;
  FrameSlots slots{*backend, numa, budget};
  ReadBuffers buffers{budget};
  Pool pool{slots, numa.node_count()};
  Spill spill{pool};
  ReadGate read_gate;
  RateMeter disk_rate;
  RateMeter decode_rate;
  std::atomic<uint64_t> disk_read_bytes = 0;
  WorkerPool workers{*backend, numa};

  /// Guards all below, and the regions with their frames.
  std::mutex mutex;
  /// Signalled when a claim ends or memory has been freed.
  std::condition_variable changed;
  /// By first address.
  std::map<const std::byte*, std::shared_ptr<Region>> regions;
  uint32_t last_region_number = 0;
  size_t claims = 0;
  Stalls stalls;
  uint64_t held_bytes = 0;
  struct {
    uint64_t faults = 0;
    uint64_t read_ahead_frames = 0;
    uint64_t read_ahead_hits = 0;
    uint64_t evicted_bytes = 0;
    uint64_t overdrafts = 0;
  } counters;
  Readers readers;
  Residency residency{budget, pool, backend->moves()};
  Reclaimer reclaimer{*this};
  MapRelief map_relief{*this};
  FaultHandler faults{*this};
  Refusals refusals{*this};
  IdleSweep sweep{*this};
  Keeper keeper{*this};
};

/// A thread's codec state.
struct Workbench {
  static Workbench& of_this_thread();

  Encoder encoder;
  Decoder decoder;
  alignas(64) std::array<std::byte, kPageSize> scratch;
  /// Pages on their way to FaultBackend::copy(); few, so that they stay in the cache.
  alignas(64) std::array<std::byte, 4 * kPageSize> staging;
};

}  // namespace memx
