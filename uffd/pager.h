// The pager serves address spaces inside one memory budget. docs/architecture.md explains how.
#pragma once

#include <functional>
#include <memory>

#include "capsule/image.h"
#include "core/budget.h"
#include "core/clock.h"
#include "core/host/memory_facts.h"
#include "core/host/numa.h"
#include "core/host/settings.h"
#include "core/pool/pool.h"
#include "uffd/space.h"
#include "uffd/table/stall_histogram.h"

namespace memx {

struct PagerStats {
  /// The limit in force: what was asked for, or less while the machine is short of memory.
  uint64_t budget_bytes;
  /// used == resident + pool + buffer + bookkeeping + pinned
  uint64_t used_bytes, peak_used_bytes;
  uint64_t resident_bytes, pool_bytes, buffer_bytes, bookkeeping_bytes, pinned_bytes;
  uint64_t held_bytes;
  /// The part of `used` that is in the commons of models that other processes have open too.
  uint64_t shared_bytes;
  /// `used`, with only this process's part of that.
  uint64_t proportional_bytes;
  /// Open models and live allocations, at their plain size.
  uint64_t managed_bytes;

  // Counters.
  uint64_t faults;
  /// Summed over threads, from reading a fault to waking its thread.
  uint64_t stall_nanoseconds;
  /// The part of that in which their pages were being read.
  uint64_t disk_stall_nanoseconds;
  /// The time in which at least one thread was stalled.
  uint64_t waiting_nanoseconds;
  StallHistogram stall_histogram;
  uint64_t disk_read_bytes, disk_written_bytes;
  uint64_t read_ahead_frames, read_ahead_hits;
  uint64_t evicted_bytes;
  /// The part of the models that products read, and pointers do not.
  uint64_t multiplied_bytes;
  /// Loads that went over the budget because nothing could be evicted.
  uint64_t overdrafts;

  Pool::Stats pool;
  /// "uffd-move", "uffd-copy", "signal" or "signal-copy"; "uring" or "pread".
  const char* fault_backend;
  const char* io_engine;
};

/// Thread-safe. Outlives its spaces.
class Pager {
 public:
  struct Wiring;

  /// `clock` must outlive it.
  static Result<std::unique_ptr<Pager>> create(const Settings& settings,
                                               MemoryProbe probe = MemoryProbe(),
                                               Clock& clock = Clock::steady(),
                                               Numa numa = Numa::probe());
  ~Pager();

  /// A space that shows `image`. If writable it is copy-on-write; if not, a write ends the process.
  Result<std::unique_ptr<Space>> map_image(std::unique_ptr<Image> image, bool writable);

  /// A writable space, aligned to kFrameSize, whose pages are unusable until Space::allocate().
  /// Its idle pages are compressed in the background. Costs nothing for pages never allocated.
  Result<std::unique_ptr<Space>> map_heap(uint64_t page_count);
  /// The bytes that those two can still map under `ulimit -v` and its like.
  uint64_t room_for_spaces() const;

  /// Nothing means the default, which follows the available memory. Returns once use is within
  /// the budget or cannot fall further. EINVAL below kMinimumBudget; EBUSY if holds would leave no
  /// room to work.
  Status set_budget(std::optional<uint64_t> bytes);
  Status set_spill_directory(const std::string& directory);

  /// ENOMEM, with the cause, while the budget is used up and spilling fails, or is half
  /// bookkeeping.
  Status check_room();

  /// Makes room for memory that a device has locked, and counts it until refund_pinned(). ENOMEM if
  /// no room to work would be left, or none can be made.
  Status charge_pinned(uint64_t bytes);
  void refund_pinned(uint64_t bytes);

  /// Defragments the pool. Returns the bytes of memory given back.
  uint64_t compact();
  /// Compacts and releases spare frames and buffers. Returns the bytes of memory given back.
  uint64_t trim();
  /// Moves the whole pool to disk. Returns the bytes of memory given back.
  Result<uint64_t> spill_pool();

  /// Runs `lock_all`, a call of mlockall(), while no page is on its way, and then exempts the
  /// pager's memory: the kernel neither frees locked pages nor moves them to unlocked addresses.
  void stay_unlocked_through(const std::function<void()>& lock_all);
  /// Undoes every Space::lock().
  void unlock_spaces();

  PagerStats stats() const;
  /// Whether a system call that meets a missing page waits for it, and does not get EFAULT.
  bool serves_the_kernel() const;
  bool uses_signals() const;

  /// Recounts every invariant, while work goes on, and aborts if one is broken. Slow: for tests.
  void audit() const;

  /// For pthread_atfork, while no other call is under way. Threads that fault meanwhile wait.
  void before_fork();
  void after_fork_in_parent();
  /// The child has the parent's bytes and no threads. It may fork again, but any other use must
  /// wait for resume(), and so does a thread that faults. A failure of either needs abandon().
  Status after_fork_in_child();
  bool has_spaces() const;
  /// Until a thread of such a child faults. May also return once it has resumed.
  void await_fault();
  Status resume();
  /// From then on a touch of managed memory raises SIGSEGV, and nothing may be called.
  void abandon();

 private:
  explicit Pager(std::unique_ptr<Wiring> parts);

  const std::unique_ptr<Wiring> parts_;
  /// Whether the fork under way gives the child all the memory.
  Status inheritance_;
};

}  // namespace memx
