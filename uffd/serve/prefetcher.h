// The thread that carries out Space::prefetch(). It does nothing else, so that no request waits for
// the keeper's spill or compression.
#pragma once

#include <deque>
#include <thread>

#include "uffd/serve/fetch.h"

namespace memx {

class Prefetcher {
 public:
  Prefetcher(PagerMutex& mutex, Fetcher& fetcher) : mutex_(mutex), fetcher_(fetcher) {}

  /// Does nothing while thousands of requests are waiting, since they are outside the budget.
  void add(std::shared_ptr<Region> region, PageRange pages) MEMX_LOCKED;
  /// Gives up the requests for any of those pages, which would undo a later call.
  void cancel(const Region& region, PageRange pages) MEMX_LOCKED;

  Status start() MEMX_UNLOCKED;
  void stop() MEMX_UNLOCKED;
  /// Returns when it starts no more loads, until resume().
  void pause(Lock& lock) MEMX_LOCKED;
  void resume() MEMX_LOCKED;
  /// In a forked child, after pause(). It can then be started again.
  void forget_thread() MEMX_LOCKED;

 private:
  void run();

  PagerMutex& mutex_;
  Fetcher& fetcher_;
  std::thread thread_;
  std::deque<std::shared_ptr<Fetch>> requests_ MEMX_GUARDED;
  Sleepers awaiting_work_ MEMX_GUARDED;
  Sleepers awaiting_rest_ MEMX_GUARDED;
  bool working_ MEMX_GUARDED = false;
  bool pausing_ MEMX_GUARDED = false;
  bool stopping_ MEMX_GUARDED = false;
};

}  // namespace memx
