#include "core/io/pread_engine.h"

#include <algorithm>
#include <condition_variable>

#include "core/io/request.h"
#include "core/mutex.h"
#include "core/sys/thread.h"

namespace memx {
namespace {

class PreadEngine final : public IoEngine {
 public:
  explicit PreadEngine(size_t most_threads) : most_threads_(most_threads) {
    threads_.reserve(most_threads);
  }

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
    const size_t wake_ups = std::clamp<size_t>(transfers.size(), 1, most_threads_);
    {
      const MutexLock lock(mutex_);
      RequestPart::enqueue(direction, transfers, std::move(done), queue_);
      const size_t wanted = std::min(busy_ + queue_.size(), most_threads_);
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

  const size_t most_threads_;
  Mutex mutex_;
  std::condition_variable work_arrived_;
  std::deque<RequestPart> queue_ MEMX_GUARDED_BY(mutex_);
  /// Fixed once stopping_ is set.
  std::vector<std::thread> threads_ MEMX_GUARDED_BY(mutex_);
  size_t busy_ MEMX_GUARDED_BY(mutex_) = 0;
  bool stopping_ MEMX_GUARDED_BY(mutex_) = false;
};

}  // namespace

Result<std::unique_ptr<IoEngine>> create_pread_engine(unsigned cores) {
  // 25 GB/s at two milliseconds a frame are 24 reads at once. Few cores could not use as much.
  auto engine = std::make_unique<PreadEngine>(std::clamp(cores, 8U, 64U));
  MEMX_TRY(engine->start());
  return engine;
}

}  // namespace memx
