#include "uffd/serve/keeper.h"

#include "core/sys/thread.h"

namespace memx {

Status Keeper::start() {
  MEMX_TRY(alarm_.open());
  MEMX_ASSIGN(thread_, sys::start_thread("memx-keeper", [this] { run(); }));
  return {};
}

void Keeper::stop() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    alarm_.wake_now();
  }
  thread_.join();
}

void Keeper::pause(Lock& lock) {
  if (!thread_.joinable()) return;
  pausing_ = true;
  alarm_.wake_now();
  while (!paused_) lock.wait(pause_changed_);
}

void Keeper::resume() {
  pausing_ = false;
  pause_changed_.wake_all();
}

void Keeper::forget_thread() {
  std::construct_at(&thread_);
  alarm_.close();
  pause_changed_.forget();
  pausing_ = paused_ = false;
}

void Keeper::run() {
  alarm_.watch_pressure();
  bool stalling = false;
  Lock lock(mutex_);
  while (!stopping_) {
    if (pausing_) {
      paused_ = true;
      pause_changed_.wake_all();
      while (pausing_) lock.wait(pause_changed_);
      paused_ = false;
    }
    upkeep_.each_second(lock, std::exchange(stalling, false));
    queue_.memory_may_be_free();
    bool worked = backlog_.seal(lock);
    worked |= refusals_.step(lock);
    worked |= sweep_.step(lock);
    worked |= upkeep_.tidy_pool(lock);
    worked |= map_relief_.run(lock);
    // Last, so that the mutex is held from its finding nothing until the alarm is set.
    worked |= reclaimer_.relieve(lock);
    if (!worked && !stopping_ && !pausing_) stalling = alarm_.sleep_until(lock, next_wake());
  }
}

Time Keeper::next_wake() const {
  if (queue_.any() || backlog_.any()) return clock_.now() + Lock::kRetryDelay;
  return std::min({sweep_.next_due(), refusals_.next_due(), upkeep_.next_due()});
}

}  // namespace memx
