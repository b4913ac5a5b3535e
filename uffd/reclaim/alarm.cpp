#include "uffd/reclaim/alarm.h"

namespace memx {

void Alarm::wake_by(Time time) {
  if (time >= wakes_at_) return;
  wakes_at_ = Time::min();
  bell_->ring();
}

Status Alarm::open() {
  MEMX_ASSIGN(bell_, sys::Doorbell::create());
  return {};
}

void Alarm::watch_pressure() {
  MustFinish::unless_out_of_memory([&] { pressure_ = PressureWatch::open(); });
}

void Alarm::close() {
  bell_.reset();
  pressure_ = PressureWatch();
}

bool Alarm::sleep_until(Lock& lock, Time time) {
  wakes_at_ = time;
  const std::chrono::milliseconds timeout = clock_.timeout_until(time);
  bool stalling = false;
  {
    const Unlocked unlocked(lock);
    stalling = pressure_.wait(bell_->fd(), timeout);
    // Ringing first keeps the read that silences it from blocking.
    bell_->ring();
    bell_->wait();
  }
  wakes_at_ = Time::min();
  return stalling;
}

}  // namespace memx
