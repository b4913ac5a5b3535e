#include "capsule/frame_jobs.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "core/host/cores.h"
#include "core/must_finish.h"
#include "core/sys/thread.h"

namespace memx {
namespace {

// Each holds a frame or two. More would only wait for the disk.
constexpr uint64_t kMaxThreads = 16;

// Threads take frames as they come, and commit them in turn. Thread-safe.
class Turns {
 public:
  explicit Turns(uint64_t page_count) : page_count_(page_count) {}

  void work(FrameJob& job) {
    if (!MustFinish::unless_out_of_memory([&] { take_frames(job); })) {
      const std::lock_guard lock(mutex_);
      failure_ = out_of_memory_;
      turn_.notify_all();
    }
  }

  /// Once all work has ended.
  const Status& outcome() const { return failure_; }

 private:
  void take_frames(FrameJob& job) {
    for (uint64_t first; (first = next_to_take_.fetch_add(kPagesPerFrame)) < page_count_;) {
      const PageRange pages{first, std::min(kPagesPerFrame, page_count_ - first)};
      const Status prepared = job.prepare(pages);
      std::unique_lock lock(mutex_);
      turn_.wait(lock, [&] { return next_to_commit_ == first || !failure_.ok(); });
      if (!failure_.ok()) return;
      failure_ = prepared.ok() ? job.commit(pages) : prepared;
      next_to_commit_ = pages.end();
      turn_.notify_all();
    }
  }

  const uint64_t page_count_;
  const Status out_of_memory_{ENOMEM, "out of memory"};
  std::atomic<uint64_t> next_to_take_ = 0;

  // Guards what follows.
  std::mutex mutex_;
  std::condition_variable turn_;
  uint64_t next_to_commit_ = 0;
  Status failure_;
};

}  // namespace

Status run_frame_jobs(uint64_t page_count, unsigned threads,
                      const std::function<std::unique_ptr<FrameJob>()>& make_job) {
  // One more than the cores, since at any time one of them is waiting for the disk.
  if (threads == 0) threads = usable_cores() + 1;
  std::vector<std::unique_ptr<FrameJob>> jobs(
      std::min({uint64_t{threads}, kMaxThreads, divide_up(page_count, kPagesPerFrame)}));
  if (jobs.empty()) return {};
  std::ranges::generate(jobs, make_job);

  Turns turns(page_count);
  std::vector<std::thread> helpers;
  helpers.reserve(jobs.size());
  // Fewer threads do the same work.
  MustFinish::unless_out_of_memory([&] {
    for (const std::unique_ptr<FrameJob>& job : std::span(jobs).subspan(1)) {
      Result<std::thread> helper = sys::start_thread("memx-frames", [&] { turns.work(*job); });
      if (!helper.ok()) break;
      helpers.push_back(*std::move(helper));
    }
  });
  turns.work(*jobs.front());
  for (std::thread& helper : helpers) helper.join();
  return turns.outcome();
}

}  // namespace memx
