// The threads that read faults and those that decode, a group of each on every NUMA node.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>

#include "core/clock.h"
#include "core/host/numa.h"
#include "core/mutex.h"
#include "core/sys/poller.h"
#include "uffd/backend/fault_backend.h"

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

  WorkerPool(FaultBackend& backend, const Numa& numa, const Clock& clock)
      : backend_(backend), numa_(numa), clock_(clock) {}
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
  bool idle() { return idle_from(0); }
  /// In a forked child of an idle pool. It can then be started again.
  void forget_threads();

  void post(Node node, Priority priority, Task task);

  bool decoders_idle(Node node);

  /// The most background tasks that run at once on a node; at least 1.
  void limit_background(size_t tasks);
  /// Keeps decoding off the core of that thread, which should have one to spare; 0 ends that. In a
  /// virtual machine the scheduler takes a halted core for a busy one, and wakes each thread in the
  /// chain from fault to decoder on the reader's.
  void avoid(pid_t reader) { avoided_ = reader; }
  /// How many would then run on all nodes together.
  size_t background_threads(size_t limit) const;

 private:
  struct Group {
    Group(Node group_node, sys::Poller group_poller, size_t thread_count)
        : node(group_node), poller(std::move(group_poller)), size(thread_count) {}

    const Node node;
    const sys::Poller poller;
    const size_t size;
    Mutex mutex;
    std::deque<Task> urgent MEMX_GUARDED_BY(mutex);
    std::deque<Task> background MEMX_GUARDED_BY(mutex);
    /// One decoder leads: it takes a task whenever it is free, and it alone keeps off the reader's
    /// core. The others must be able to wake on that core when the reader stalls.
    std::condition_variable lead_wanted;
    std::condition_variable help_wanted;
    bool leading MEMX_GUARDED_BY(mutex) = false;
    size_t helping MEMX_GUARDED_BY(mutex) = 0;
    size_t handling MEMX_GUARDED_BY(mutex) = 0;
    bool paused MEMX_GUARDED_BY(mutex) = true;
    bool stopping MEMX_GUARDED_BY(mutex) = false;
  };

  void handle(Group& group);
  void take_faults(const Group& group);
  void lead(Group& group);
  void help(Group& group);
  void run_background(Group& group) MEMX_REQUIRES(group.mutex);
  bool idle_from(size_t first_group);
  bool needs_help(const Group& group) const MEMX_REQUIRES(group.mutex) {
    const size_t left_for_lead = group.leading ? 0 : 1;
    return group.background.size() > left_for_lead && group.helping + 1 < background_limit_;
  }

  FaultBackend& backend_;
  const Numa& numa_;
  const Clock& clock_;
  FaultHandler handler_;
  std::atomic<size_t> background_limit_ = 1;
  std::atomic<pid_t> avoided_ = 0;
  std::deque<Group> groups_;
  std::vector<std::thread> threads_;
};

}  // namespace memx
