#include "uffd/worker_pool.h"

#include <algorithm>
#include <array>

#include "core/sys/thread.h"

namespace memx {

Status WorkerPool::start(unsigned threads, FaultHandler handler) {
  // A few cores decode as fast as memory takes the result.
  constexpr size_t kMostByDefault = 16;
  handler_ = std::move(handler);
  const size_t nodes = numa_.node_count();
  std::vector<size_t> sizes;
  for (size_t number = 0; number < nodes; ++number) {
    const auto node = static_cast<Node>(number);
    const size_t by_cores = std::min<size_t>(numa_.cores_of(node) + 1, kMostByDefault);
    sizes.push_back(std::max<size_t>(threads == 0 ? by_cores : threads / nodes, 2));
    MEMX_ASSIGN(sys::Poller poller, sys::Poller::create(backend_.descriptor()));
    groups_.emplace_back(node, std::move(poller), sizes.back());
  }
  for (size_t number = 0; number < nodes; ++number) {
    for (size_t i = 0; i < sizes[number]; ++i) {
      MEMX_ASSIGN(std::thread thread,
                  sys::start_thread("memx-handler", [this, number] { work(groups_[number]); }));
      threads_.push_back(std::move(thread));
    }
  }
  return {};
}

void WorkerPool::stop() {
  for (Group& group : groups_) {
    const std::lock_guard lock(group.mutex);
    group.stopping = true;
    group.poller.ring();
  }
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

size_t WorkerPool::background_threads(size_t limit) const {
  size_t count = 0;
  for (const Group& group : groups_) count += std::min(group.background_places, limit);
  return count;
}

bool WorkerPool::has_work(const Group& group) const {
  const size_t places = std::min<size_t>(group.background_places, background_limit_);
  return !group.urgent.empty() || (!group.background.empty() && group.background_running < places);
}

void WorkerPool::post(Node node, Priority priority, Task task) {
  Group& group = groups_[static_cast<size_t>(node)];
  std::unique_lock lock(group.mutex);
  (priority == Priority::kUrgent ? group.urgent : group.background).push_back(std::move(task));
  const bool wanted = group.sleepers > 0 && has_work(group);
  lock.unlock();
  if (wanted) group.poller.ring();
}

void WorkerPool::work(Group& group) {
  numa_.run_on(group.node);
  std::unique_lock lock(group.mutex);
  while (!group.stopping) {
    if (!has_work(group)) {
      ++group.sleepers;
      lock.unlock();
      const bool faulted = group.poller.wait();
      lock.lock();
      --group.sleepers;
      if (!faulted) continue;
      lock.unlock();
      take_faults(group);
      lock.lock();
      continue;
    }
    const bool background = group.urgent.empty();
    std::deque<Task>& queue = background ? group.background : group.urgent;
    Task task = std::move(queue.front());
    queue.pop_front();
    if (background) ++group.background_running;
    // Rings that come together wake only one sleeper.
    const bool pass_on = group.sleepers > 0 && has_work(group);
    lock.unlock();
    if (pass_on) group.poller.ring();
    task();
    task = nullptr;
    // The scheduler often wakes a reader or a handler on this very core, and would let it wait.
    if (background) std::this_thread::yield();
    lock.lock();
    if (background) --group.background_running;
  }
  group.poller.ring();
}

void WorkerPool::take_faults(const Group& group) {
  std::optional<Fault> own;
  std::array<Fault, 16> faults;
  for (size_t count = faults.size(); count == faults.size();) {
    count = backend_.read_faults(faults);
    for (const Fault& fault : std::span(faults).first(count)) {
      const Node node = numa_.node_of_thread(fault.thread);
      if (node == group.node && !own) {
        own = fault;
      } else {
        post(node, Priority::kUrgent, [this, fault, node] { handler_(fault, node); });
      }
    }
  }
  if (own) handler_(*own, group.node);
}

}  // namespace memx
