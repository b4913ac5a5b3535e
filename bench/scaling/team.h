// Threads that work in step, as those of an inference engine do.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace memx::bench {

/// The threads last from job to job, because the pager learns the order of each thread's reads.
/// The thread that makes the team is its member 0, and alone calls run().
class Team {
 public:
  using Job = std::function<void(unsigned member)>;

  explicit Team(unsigned size);
  ~Team();

  /// Runs `job` on the first `members` members, and returns when all have finished it.
  void run(unsigned members, const Job& job);
  /// Within a job: waits until all of its members have come here.
  void barrier();

 private:
  void serve(unsigned member);

  std::mutex mutex_;
  std::condition_variable changed_;
  const Job* job_ = nullptr;
  uint64_t jobs_started_ = 0;
  unsigned members_ = 0;
  bool closing_ = false;

  alignas(64) std::atomic<unsigned> arrived_ = 0;
  alignas(64) std::atomic<uint32_t> barriers_passed_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace memx::bench
