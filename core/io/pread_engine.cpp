#include "core/io/pread_engine.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "core/io/request.h"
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
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    work_arrived_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  Status start() {
    const std::lock_guard lock(mutex_);
    return add_thread();
  }

  Kind kind() const override { return Kind::kPread; }

  void submit(Direction direction, std::vector<Transfer> transfers, Completion done) override {
    const size_t wake_ups = std::clamp<size_t>(transfers.size(), 1, kMostThreads);
    {
      const std::lock_guard lock(mutex_);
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
  Status add_thread() {
    MEMX_ASSIGN(std::thread thread, sys::start_thread("memx-pread", [this] { serve(); }));
    threads_.push_back(std::move(thread));
    return {};
  }

  // What a completion submits during destruction is served by the thread that ran it.
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      work_arrived_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
      if (queue_.empty()) return;
      RequestPart part = std::move(queue_.front());
      queue_.pop_front();
      ++busy_;
      lock.unlock();
      part.run_blocking();
      lock.lock();
      --busy_;
    }
  }

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::deque<RequestPart> queue_;
  /// Fixed once stopping_ is set.
  std::vector<std::thread> threads_;
  size_t busy_ = 0;
  bool stopping_ = false;
};

}  // namespace

Result<std::unique_ptr<IoEngine>> create_pread_engine() {
  auto engine = std::make_unique<PreadEngine>();
  MEMX_TRY(engine->start());
  return engine;
}

}  // namespace memx
