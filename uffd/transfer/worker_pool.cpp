#include "uffd/transfer/worker_pool.h"

#include <algorithm>
#include <array>

#include "core/must_finish.h"
#include "core/sys/thread.h"

namespace memx {

Status WorkerPool::start(unsigned threads, FaultHandler handler) {
  // A few cores decode as fast as memory takes the result.
  constexpr size_t kMostByDefault = 16;
  handler_ = std::move(handler);
  const size_t nodes = numa_.node_count();
  for (size_t number = 0; number < nodes; ++number) {
    const auto node = static_cast<Node>(number);
    const size_t by_cores = std::clamp<size_t>(numa_.cores_of(node), 2, kMostByDefault);
    MEMX_ASSIGN(sys::Poller poller, sys::Poller::create());
    MEMX_TRY(poller.watch(backend_.descriptor()));
    groups_.emplace_back(node, std::move(poller),
                         threads == 0 ? by_cores : divide_up(threads, nodes));
  }
  for (Group& group : groups_) {
    // A thread that is running must find its place.
    threads_.reserve(threads_.size() + 2 * group.size);
    for (size_t i = 0; i < group.size; ++i) {
      MEMX_ASSIGN(threads_.emplace_back(),
                  sys::start_thread("memx-handler", [this, &group] { handle(group); }));
      MEMX_ASSIGN(threads_.emplace_back(), sys::start_thread("memx-decoder", [this, &group, i] {
                    i == 0 ? lead(group) : help(group);
                  }));
    }
  }
  return {};
}

void WorkerPool::stop() {
  for (Group& group : groups_) {
    const MutexLock lock(group.mutex);
    group.stopping = true;
    group.poller.ring();
    group.lead_wanted.notify_all();
    group.help_wanted.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkerPool::pause() {
  for (Group& group : groups_) {
    const MutexLock lock(group.mutex);
    group.paused = true;
  }
}

void WorkerPool::resume() {
  for (Group& group : groups_) {
    {
      const MutexLock lock(group.mutex);
      group.paused = false;
    }
    // Faults that came meanwhile are not announced again.
    post(group.node, Priority::kUrgent, [this, &group] { take_faults(group); });
  }
}

// A task can post to a group that has been looked at, so they are all locked together.
bool WorkerPool::idle_from(size_t first_group) {
  if (first_group == groups_.size()) return true;
  Group& group = groups_[first_group];
  const MutexLock lock(group.mutex);
  return !group.leading && group.handling + group.helping == 0 && group.urgent.empty() &&
         group.background.empty() && idle_from(first_group + 1);
}

// Their destructors would wait for threads that are not here, so the objects are left behind.
void WorkerPool::forget_threads() {
  for (Group& group : groups_) std::destroy_at(&group.poller);
  std::construct_at(&groups_);
  std::construct_at(&threads_);
  avoided_ = 0;
}

void WorkerPool::post(Node node, Priority priority, Task task) {
  Group& group = groups_[static_cast<size_t>(node)];
  bool leading = false;
  bool helpers_may = false;
  {
    const MutexLock lock(group.mutex);
    (priority == Priority::kUrgent ? group.urgent : group.background).push_back(std::move(task));
    leading = group.leading;
    helpers_may = needs_help(group);
  }
  if (priority == Priority::kUrgent) return group.poller.ring();
  if (!leading) group.lead_wanted.notify_one();
  if (helpers_may) group.help_wanted.notify_one();
}

bool WorkerPool::decoders_idle(Node node) {
  Group& group = groups_[static_cast<size_t>(node)];
  const MutexLock lock(group.mutex);
  return !group.leading && group.helping == 0 && group.background.empty();
}

void WorkerPool::limit_background(size_t tasks) {
  if (background_limit_.exchange(tasks) >= tasks) return;
  for (Group& group : groups_) {
    const MutexLock lock(group.mutex);
    if (needs_help(group)) group.help_wanted.notify_one();
  }
}

size_t WorkerPool::background_threads(size_t limit) const {
  size_t count = 0;
  for (const Group& group : groups_) count += std::min(group.size, limit);
  return count;
}

void WorkerPool::lead(Group& group) {
  numa_.run_on(group.node);
  pid_t avoiding = 0;
  Time next_look;
  MutexLock lock(group.mutex);
  for (;;) {
    while (!group.stopping && group.background.empty()) group.lead_wanted.wait(lock);
    if (group.stopping) return;
    const pid_t avoided = avoided_;
    if (avoided != avoiding || (avoided != 0 && clock_.now() >= next_look)) {
      const MutexUnlock unlock(group.mutex);
      avoiding = avoided;
      MustFinish::unless_out_of_memory([&] { numa_.run_apart_from(avoided, group.node); });
      next_look = clock_.now() + std::chrono::milliseconds(2);
    }
    if (group.background.empty()) continue;
    group.leading = true;
    run_background(group);
    group.leading = false;
  }
}

void WorkerPool::help(Group& group) {
  numa_.run_on(group.node);
  MutexLock lock(group.mutex);
  for (;;) {
    while (!group.stopping && !needs_help(group)) group.help_wanted.wait(lock);
    if (group.stopping) return;
    ++group.helping;
    run_background(group);
    --group.helping;
  }
}

void WorkerPool::run_background(Group& group) {
  Task task = std::move(group.background.front());
  group.background.pop_front();
  if (needs_help(group)) group.help_wanted.notify_one();
  const MutexUnlock unlock(group.mutex);
  std::exchange(task, nullptr)();
  // The scheduler often wakes a reader or a handler on this very core, and would let it wait.
  std::this_thread::yield();
}

void WorkerPool::handle(Group& group) {
  numa_.run_on(group.node);
  const MutexLock lock(group.mutex);
  while (!group.stopping) {
    Task task;
    if (group.urgent.empty()) {
      bool faults_came = false;
      {
        const MutexUnlock unlock(group.mutex);
        faults_came = group.poller.wait();
      }
      if (!faults_came || group.paused) continue;
    } else {
      task = std::move(group.urgent.front());
      group.urgent.pop_front();
      // Rings that come together wake only one sleeper.
      if (!group.urgent.empty()) group.poller.ring();
    }
    ++group.handling;
    {
      const MutexUnlock unlock(group.mutex);
      task ? std::exchange(task, nullptr)() : take_faults(group);
    }
    --group.handling;
  }
  group.poller.ring();
}

void WorkerPool::take_faults(const Group& group) {
  std::optional<Fault> own;
  std::array<Fault, 16> faults;
  for (size_t count = faults.size(); count == faults.size();) {
    count = backend_.read_faults(faults);
    for (const Fault& fault : std::span(faults).first(count)) {
      Node node = group.node;
      MustFinish::unless_out_of_memory([&] { node = numa_.node_of_thread(fault.thread); });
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
