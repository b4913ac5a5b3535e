#include "core/io/pread_engine.h"

#include <algorithm>
#include <condition_variable>

#include "core/io/request.h"
#include "core/mutex.h"
#include "core/sys/thread.h"

namespace memx {
namespace {

// The queue depth that the disk sees. The threads mostly sleep, so it is not tied to the cores.
constexpr size_t kMostThreads = 8;

class PreadEngine final : public IoEngine {
 public:
  PreadEngine() { threads_.reserve(kMostThreads); }

  ~PreadEngine() override {
    {
      const MutexLock lock(mutex_);
      stopping_ = true;
    }
    work_arrived_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  Status start() {
    const MutexLock lock(mutex_);
    return add_thread();
  }

  Kind kind() const override { return Kind::kPread; }

  void submit(Direction direction, std::vector<Transfer> transfers, Completion done) override {
    const size_t wake_ups = std::clamp<size_t>(transfers.size(), 1, kMostThreads);
    {
      const MutexLock lock(mutex_);
      RequestPart::enqueue(direction, transfers, std::move(done), queue_);
      const size_t wanted = std::min(busy_ + queue_.size(), kMostThreads);
      while (!stopping_ && threads_.size() < wanted) {
        // The threads that exist will get to the work.
        if (!add_thread().ok()) break;
      }
    }
    for (size_t i = 0; i < wake_ups; ++i) work_arrived_.notify_one();
  }

 private:
  Status add_thread() MEMX_REQUIRES(mutex_) {
    MEMX_ASSIGN(std::thread thread, sys::start_thread("memx-pread", [this] { serve(); }));
    threads_.push_back(std::move(thread));
    return {};
  }

  // What a completion submits during destruction is served by the thread that ran it.
  void serve() {
    MutexLock lock(mutex_);
    while (true) {
      while (!stopping_ && queue_.empty()) work_arrived_.wait(lock);
      if (queue_.empty()) return;
      RequestPart part = std::move(queue_.front());
      queue_.pop_front();
      ++busy_;
      {
        const MutexUnlock unlock(mutex_);
        part.run_blocking();
      }
      --busy_;
    }
  }

  Mutex mutex_;
  std::condition_variable work_arrived_;
  std::deque<RequestPart> queue_ MEMX_GUARDED_BY(mutex_);
  /// Fixed once stopping_ is set.
  std::vector<std::thread> threads_ MEMX_GUARDED_BY(mutex_);
  size_t busy_ MEMX_GUARDED_BY(mutex_) = 0;
  bool stopping_ MEMX_GUARDED_BY(mutex_) = false;
};

}  // namespace

Result<std::unique_ptr<IoEngine>> create_pread_engine() {
  auto engine = std::make_unique<PreadEngine>();
  MEMX_TRY(engine->start());
  return engine;
}

}  // namespace memx
