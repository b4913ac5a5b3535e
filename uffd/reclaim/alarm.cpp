#include "uffd/reclaim/alarm.h"

#include "core/host/pressure.h"

namespace memx {

void Alarm::wake_by(Time time) {
  if (time >= wakes_at_) return;
  wakes_at_ = Time::min();
  poller_->ring();
}

Status Alarm::open() {
  MEMX_ASSIGN(poller_, sys::Poller::create());
  return {};
}

void Alarm::watch_pressure() {
  MustFinish::unless_out_of_memory([&] {
    pressure_ = open_pressure_watch();
    // Without it a shortage is still noticed within a second.
    if (pressure_.valid()) (void)poller_->watch(pressure_, sys::Poller::Event::kUrgent);
  });
}

void Alarm::close() {
  poller_.reset();
  pressure_ = {};
}

bool Alarm::sleep_until(Lock& lock, Time time) {
  wakes_at_ = time;
  const std::chrono::milliseconds timeout = clock_.timeout_until(time);
  bool stalling = false;
  {
    const Unlocked unlocked(lock);
    stalling = poller_->wait(timeout);
  }
  wakes_at_ = Time::min();
  return stalling;
}

}  // namespace memx
