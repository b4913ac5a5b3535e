#include "bench/scaling/team.h"

#include <chrono>

namespace memx::bench {

Team::Team(unsigned size) {
  for (unsigned member = 1; member < size; ++member) {
    threads_.emplace_back(&Team::serve, this, member);
  }
}

Team::~Team() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Team::run(unsigned members, const Job& job) {
  {
    const std::lock_guard lock(mutex_);
    job_ = &job;
    members_ = members;
    ++jobs_started_;
  }
  changed_.notify_all();
  job(0);
  barrier();
}

void Team::serve(unsigned member) {
  for (uint64_t seen = 0;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || (jobs_started_ != seen && member < members_); });
    if (closing_) return;
    seen = jobs_started_;
    lock.unlock();
    (*job_)(member);
    barrier();
  }
}

void Team::barrier() {
  // Read before arriving: once all have, the next job may start.
  const unsigned members = members_;
  const uint32_t passed = barriers_passed_;
  if (++arrived_ == members) {
    arrived_ = 0;
    ++barriers_passed_;
    barriers_passed_.notify_all();
    return;
  }
  // Sleeping at once would slow plain memory, and spinning for ever would starve the decoders.
  using Clock = std::chrono::steady_clock;
  const auto sleep_at = Clock::now() + std::chrono::microseconds(100);
  while (barriers_passed_ == passed) {
    if (Clock::now() > sleep_at) barriers_passed_.wait(passed);
  }
}

}  // namespace memx::bench
