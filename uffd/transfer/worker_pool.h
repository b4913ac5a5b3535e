// The threads that read faults and those that decode, a group of each on every NUMA node.
#pragma once

#include <atomic>
#include <bitset>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "core/clock.h"
#include "core/host/numa.h"
#include "core/mutex.h"
#include "core/sys/poller.h"
#include "uffd/backend/fault_backend.h"
#include "uffd/policy/decoders.h"
#include "uffd/transfer/thread_nodes.h"

namespace memx {

/// Handlers take faults and urgent tasks, and decoders the rest. So a fault never queues behind
/// background work, and the scheduler can keep a handler on the core of the thread that waits for
/// it and a decoder on another. Thread-safe. Tasks run with no lock of the pool's held.
class WorkerPool {
 public:
  enum class Priority { kUrgent, kBackground };
  using Task = std::function<void()>;
  /// Runs on the node of the thread that faulted.
  using FaultHandler = std::function<void(const Fault&, Node)>;

  WorkerPool(FaultBackend& backend, const Numa& numa, unsigned cores, const Clock& clock)
      : backend_(backend), numa_(numa), cores_(cores), clock_(clock), thread_nodes_(numa, clock) {}
  ~WorkerPool() { stop(); }

  /// Starts `threads` handlers in all, and as many decoders; 0 chooses by the cores. They take no
  /// faults until resume().
  Status start(unsigned threads, FaultHandler handler);
  /// Waits for running tasks. Queued ones are dropped.
  void stop();

  /// Leaves new faults unread. Tasks still run.
  void pause();
  void resume();
  /// Whether nothing is queued or running.
  bool idle();
  /// In a forked child of an idle pool. It can then be started again.
  void forget_threads();

  void post(Node node, Priority priority, Task task);

  bool decoders_idle(Node node);

  /// As in DecoderDemand. With the backlog it decides how many background tasks run at once.
  struct Pace {
    size_t running_readers;
    bool reader_waits;
    size_t most;
  };
  /// For one thread at a time. Returns whether wake_decoders() has to follow.
  [[nodiscard]] bool set_pace(Pace pace);
  void wake_decoders();
  /// Keeps decoding off the core of that thread, which should have one to spare; 0 ends that. In a
  /// virtual machine the scheduler takes a halted core for a busy one, and wakes each thread in the
  /// chain from fault to decoder on the reader's.
  void avoid(pid_t reader) { avoided_ = reader; }
  /// On all nodes together.
  size_t decoder_count() const { return decoder_count_; }

 private:
  struct Job {
    /// Rises from one to the next, on all nodes together.
    uint64_t number;
    Task task;
  };

  /// Apart from the constants, guarded by the pool's mutex.
  struct Group {
    Group(Node group_node, sys::Poller group_poller, size_t thread_count)
        : node(group_node), poller(std::move(group_poller)), size(thread_count) {}

    bool waits_for_lead() const { return !leading && !background.empty(); }

    const Node node;
    const sys::Poller poller;
    const size_t size;
    std::deque<Task> urgent;
    std::deque<Job> background;
    /// One decoder leads: it takes a task whenever it is free and the reserve allows, and it alone
    /// keeps off the reader's core. The others must be able to wake on that core when the reader
    /// stalls.
    std::condition_variable lead_wanted;
    std::condition_variable help_wanted;
    bool leading = false;
    size_t helping = 0;
  };

  /// By node: the decoders that are to be woken, best once the mutex has been released.
  struct Calls {
    std::bitset<size_t{1} << (8 * sizeof(Node))> leads, helpers;
  };

  void handle(Group& group);
  void take_faults(const Group& group);
  void lead(Group& group);
  void help(Group& group);
  void run_background(Group& group) MEMX_REQUIRES(mutex_);
  bool may_lead(const Group& group) const MEMX_REQUIRES(mutex_);
  bool may_help(const Group& group) const MEMX_REQUIRES(mutex_);
  Calls calls_due() const MEMX_REQUIRES(mutex_);
  void make(const Calls& calls);

  FaultBackend& backend_;
  const Numa& numa_;
  const unsigned cores_;
  const Clock& clock_;
  ThreadNodes thread_nodes_;
  FaultHandler handler_;
  std::atomic<pid_t> avoided_ = 0;
  std::deque<Group> groups_;
  std::vector<std::thread> threads_;
  size_t decoder_count_ = 0;

  // The pace, which is set for every fault, and so without the mutex.
  std::atomic<size_t> running_readers_ = 0;
  std::atomic<bool> reader_waits_ = false;
  std::atomic<size_t> most_decoding_ = 1;

  /// One for all nodes, since they share the reserve and the CPU quota.
  Mutex mutex_;
  /// Background tasks that have not begun. Changed with the mutex held.
  std::atomic<size_t> queued_ = 0;
  size_t decoding_ MEMX_GUARDED_BY(mutex_) = 0;
  size_t handling_ MEMX_GUARDED_BY(mutex_) = 0;
  uint64_t jobs_ MEMX_GUARDED_BY(mutex_) = 0;
  bool paused_ MEMX_GUARDED_BY(mutex_) = true;
  bool stopping_ MEMX_GUARDED_BY(mutex_) = false;
};

}  // namespace memx
