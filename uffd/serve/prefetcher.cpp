#include "uffd/serve/prefetcher.h"

#include "core/sys/thread.h"

namespace memx {

void Prefetcher::add(std::shared_ptr<Region> region, PageRange pages) {
  constexpr size_t kMostWaiting = 4096;
  if (requests_.size() >= kMostWaiting) return;
  requests_.push_back(
      fetcher_.prepare(std::move(region), pages, Fetch::Purpose::kBackgroundPrefetch));
  awaiting_work_.wake_all();
}

void Prefetcher::cancel(const Region& region, PageRange pages) {
  for (const std::shared_ptr<Fetch>& request : requests_) request->cancel_for(region, pages);
}

Status Prefetcher::start() {
  MEMX_ASSIGN(thread_, sys::start_thread("memx-prefetcher", [this] { run(); }));
  return {};
}

void Prefetcher::stop() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    awaiting_work_.wake_all();
  }
  thread_.join();
}

void Prefetcher::pause(Lock& lock) {
  pausing_ = true;
  while (working_) lock.wait(awaiting_rest_);
}

void Prefetcher::resume() {
  pausing_ = false;
  awaiting_work_.wake_all();
}

void Prefetcher::forget_thread() {
  std::construct_at(&thread_);
  awaiting_work_.forget();
  pausing_ = false;
}

void Prefetcher::run() {
  Lock lock(mutex_);
  while (!stopping_) {
    working_ = !pausing_ && !requests_.empty();
    if (!working_) {
      awaiting_rest_.wake_all();
      lock.wait(awaiting_work_);
      continue;
    }
    const std::shared_ptr<Fetch> request = requests_.front();
    fetcher_.advance(lock, request) ? requests_.pop_front() : Fetcher::wait(lock, *request);
  }
}

}  // namespace memx
