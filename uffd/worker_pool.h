// The threads that read faults and decode, a group on each NUMA node.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "core/host/numa.h"
#include "core/sys/poller.h"
#include "uffd/fault_backend.h"

namespace memx {

/// One thread of each group never takes background work, so a fault does not queue behind it.
/// Thread-safe. Tasks run with no lock of the pool's held.
class WorkerPool {
 public:
  enum class Priority { kUrgent, kBackground };
  using Task = std::function<void()>;
  /// Runs on the node of the thread that faulted.
  using FaultHandler = std::function<void(const Fault&, Node)>;

  WorkerPool(FaultBackend& backend, const Numa& numa) : backend_(backend), numa_(numa) {}
  ~WorkerPool() { stop(); }

  /// `threads` is the total; 0 chooses by the cores.
  Status start(unsigned threads, FaultHandler handler);
  /// Waits for running tasks. Queued ones are dropped.
  void stop();

  void post(Node node, Priority priority, Task task);

  /// The most background tasks that run at once on a node; at least 1.
  void limit_background(size_t tasks) { background_limit_ = tasks; }
  /// How many would then run on all nodes together.
  size_t background_threads(size_t limit) const;

 private:
  struct Group {
    Group(Node group_node, sys::Poller group_poller, size_t thread_count)
        : node(group_node), poller(std::move(group_poller)), background_places(thread_count - 1) {}

    const Node node;
    const sys::Poller poller;
    std::mutex mutex;
    std::deque<Task> urgent;
    std::deque<Task> background;
    const size_t background_places;
    size_t background_running = 0;
    size_t sleepers = 0;
    bool stopping = false;
  };

  /// Needs the group's mutex.
  bool has_work(const Group& group) const;
  void work(Group& group);
  void take_faults(const Group& group);

  FaultBackend& backend_;
  const Numa& numa_;
  FaultHandler handler_;
  std::atomic<size_t> background_limit_ = 1;
  std::deque<Group> groups_;
  std::vector<std::thread> threads_;
};

}  // namespace memx
