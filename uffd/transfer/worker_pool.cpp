#include "uffd/transfer/worker_pool.h"

#include <algorithm>
#include <array>

#include "core/must_finish.h"
#include "core/sys/thread.h"

namespace memx {

Status WorkerPool::start(unsigned threads, FaultHandler handler) {
  handler_ = std::move(handler);
  const size_t nodes = numa_.node_count();
  decoder_count_ = 0;
  for (size_t number = 0; number < nodes; ++number) {
    const auto node = static_cast<Node>(number);
    MEMX_ASSIGN(sys::Poller poller, sys::Poller::create());
    // The handler that is woken passes the fault on, if it is from another node.
    MEMX_TRY(poller.watch(backend_.descriptor(), nodes > 1 ? sys::Poller::Event::kReadableForOne
                                                           : sys::Poller::Event::kReadable));
    const size_t by_cores = workers_for(std::min(numa_.cores_of(node), cores_));
    groups_.emplace_back(node, std::move(poller),
                         threads == 0 ? by_cores : divide_up(threads, nodes));
    decoder_count_ += groups_.back().size;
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
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  for (Group& group : groups_) {
    group.poller.ring();
    group.lead_wanted.notify_all();
    group.help_wanted.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkerPool::pause() {
  const MutexLock lock(mutex_);
  paused_ = true;
}

void WorkerPool::resume() {
  {
    const MutexLock lock(mutex_);
    paused_ = false;
  }
  // Faults that came meanwhile are not announced again.
  if (groups_.empty()) return;
  post(Node{0}, Priority::kUrgent, [this] { take_faults(groups_.front()); });
}

bool WorkerPool::idle() {
  const MutexLock lock(mutex_);
  return queued_ + decoding_ + handling_ == 0 &&
         std::ranges::all_of(groups_, [](const Group& group) { return group.urgent.empty(); });
}

// Their destructors would wait for threads that are not here, so the objects are left behind. One
// of those may have had the mutex, only to find that it had nothing to do.
void WorkerPool::forget_threads() {
  for (Group& group : groups_) std::destroy_at(&group.poller);
  std::construct_at(&groups_);
  std::construct_at(&threads_);
  std::construct_at(&mutex_);
  avoided_ = 0;
}

void WorkerPool::post(Node node, Priority priority, Task task) {
  Group& group = groups_[static_cast<size_t>(node)];
  Calls calls;
  {
    const MutexLock lock(mutex_);
    if (priority == Priority::kUrgent) {
      group.urgent.push_back(std::move(task));
    } else {
      group.background.push_back({++jobs_, std::move(task)});
      ++queued_;
      calls = calls_due();
    }
  }
  priority == Priority::kUrgent ? group.poller.ring() : make(calls);
}

bool WorkerPool::decoders_idle(Node node) {
  const Group& group = groups_[static_cast<size_t>(node)];
  const MutexLock lock(mutex_);
  return !group.leading && group.helping == 0 && group.background.empty();
}

bool WorkerPool::set_pace(Pace pace) {
  bool looser = running_readers_.exchange(pace.running_readers) > pace.running_readers;
  looser |= !reader_waits_.exchange(pace.reader_waits) && pace.reader_waits;
  looser |= most_decoding_.exchange(pace.most) < pace.most;
  // Whoever queues a task after this sees the new pace.
  return looser && queued_ > 0;
}

void WorkerPool::wake_decoders() {
  Calls calls;
  {
    const MutexLock lock(mutex_);
    calls = calls_due();
  }
  make(calls);
}

// Where the reserve is too small for all nodes at once, the oldest task goes first.
bool WorkerPool::may_lead(const Group& group) const {
  if (!group.waits_for_lead()) return false;
  const size_t before = std::ranges::count_if(groups_, [&](const Group& other) {
    return other.waits_for_lead() &&
           other.background.front().number < group.background.front().number;
  });
  return decoding_ + before < most_decoding_;
}

bool WorkerPool::may_help(const Group& group) const {
  if (group.background.size() <= (group.leading ? 0 : 1)) return false;
  const size_t leads = std::ranges::count_if(groups_, &Group::waits_for_lead);
  return decoding_ + leads < decoders_to_run({.cores = cores_,
                                              .running_readers = running_readers_,
                                              .reader_waits = reader_waits_,
                                              .backlog = queued_ + decoding_,
                                              .most = most_decoding_});
}

WorkerPool::Calls WorkerPool::calls_due() const {
  Calls calls;
  for (const Group& group : groups_) {
    calls.leads[static_cast<size_t>(group.node)] = may_lead(group);
    calls.helpers[static_cast<size_t>(group.node)] = may_help(group);
  }
  return calls;
}

void WorkerPool::make(const Calls& calls) {
  for (Group& group : groups_) {
    if (calls.leads[static_cast<size_t>(group.node)]) group.lead_wanted.notify_one();
    if (calls.helpers[static_cast<size_t>(group.node)]) group.help_wanted.notify_one();
  }
}

void WorkerPool::lead(Group& group) {
  numa_.run_on(group.node);
  pid_t avoiding = 0;
  Time next_look;
  MutexLock lock(mutex_);
  for (;;) {
    // The place that it leaves may be another's.
    if (!may_lead(group)) make(calls_due());
    while (!stopping_ && !may_lead(group)) group.lead_wanted.wait(lock);
    if (stopping_) return;
    // A look reads /proc, and with several readers the thread to avoid changes with every fault.
    const pid_t avoided = avoided_;
    if ((avoided != 0 || avoiding != 0) && clock_.now() >= next_look) {
      const MutexUnlock unlock(mutex_);
      avoiding = avoided;
      MustFinish::unless_out_of_memory([&] { numa_.run_apart_from(avoided, group.node); });
      next_look = clock_.now() + std::chrono::milliseconds(2);
    }
    if (!may_lead(group)) continue;
    group.leading = true;
    run_background(group);
    group.leading = false;
  }
}

void WorkerPool::help(Group& group) {
  numa_.run_on(group.node);
  MutexLock lock(mutex_);
  for (;;) {
    if (!may_help(group)) make(calls_due());
    while (!stopping_ && !may_help(group)) group.help_wanted.wait(lock);
    if (stopping_) return;
    ++group.helping;
    run_background(group);
    --group.helping;
  }
}

void WorkerPool::run_background(Group& group) {
  Task task = std::move(group.background.front().task);
  group.background.pop_front();
  --queued_;
  ++decoding_;
  const Calls calls = calls_due();
  {
    const MutexUnlock unlock(mutex_);
    make(calls);
    std::exchange(task, nullptr)();
    // The scheduler often wakes a reader or a handler on this very core, and would let it wait.
    std::this_thread::yield();
  }
  --decoding_;
}

void WorkerPool::handle(Group& group) {
  numa_.run_on(group.node);
  const MutexLock lock(mutex_);
  while (!stopping_) {
    Task task;
    if (group.urgent.empty()) {
      bool faults_came = false;
      {
        const MutexUnlock unlock(mutex_);
        faults_came = group.poller.wait();
      }
      if (!faults_came || paused_) continue;
    } else {
      task = std::move(group.urgent.front());
      group.urgent.pop_front();
    }
    // Rings that come together wake only one sleeper.
    const bool more = task && !group.urgent.empty();
    ++handling_;
    {
      const MutexUnlock unlock(mutex_);
      if (more) group.poller.ring();
      task ? std::exchange(task, nullptr)() : take_faults(group);
    }
    --handling_;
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
      MustFinish::unless_out_of_memory([&] { node = thread_nodes_.node_of(fault.thread); });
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
