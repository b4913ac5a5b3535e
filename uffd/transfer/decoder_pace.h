// How many decoders run, and where.
#pragma once

#include "core/budget.h"
#include "uffd/table/frame_table.h"
#include "uffd/table/readers.h"
#include "uffd/transfer/worker_pool.h"

namespace memx {

/// Decoders that took the readers' cores would work through a whole batch while the readers, whose
/// faults start the next reads, waited.
class DecoderPace {
 public:
  DecoderPace(unsigned cores, const Budget& budget, FrameTable& table, const Readers& readers,
              WorkerPool& workers)
      : cores_(cores), budget_(budget), table_(table), readers_(readers), workers_(workers) {}
  DecoderPace(const DecoderPace&) = delete;

  /// Tells the workers what the readers are doing, and what the budget allows.
  void update() MEMX_LOCKED;
  /// Keeps decoding off that thread's core, if there is another.
  void make_way_for(pid_t reader) MEMX_LOCKED { workers_.avoid(has_free_core() ? reader : 0); }

  unsigned cores() const { return cores_; }
  bool has_free_core() const MEMX_LOCKED { return readers_.count() < cores_; }
  /// The cores that decoding can count on, for comparing its speed with the disk's.
  double decoding_cores() const MEMX_LOCKED;
  /// How many may run at once on all nodes together, under that budget. Thread-safe.
  size_t most_decoders(uint64_t limit) const;

 private:
  const unsigned cores_;
  const Budget& budget_;
  FrameTable& table_;
  const Readers& readers_;
  WorkerPool& workers_;
  const std::function<void()> wake_decoders_ = [this] { workers_.wake_decoders(); };
};

}  // namespace memx
