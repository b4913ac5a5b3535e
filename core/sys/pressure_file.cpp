#include "core/sys/pressure_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <climits>

namespace memx::sys {

Descriptor open_pressure_trigger(const std::string& path, std::chrono::microseconds stall,
                                 std::chrono::microseconds window) {
  Descriptor trigger(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  const std::string rule = fmt::format("some {} {}", stall.count(), window.count());
  // The kernel overwrites the last byte with a terminator, so send one.
  if (!trigger.valid() || ::write(trigger.get(), rule.c_str(), rule.size() + 1) < 0) return {};
  return trigger;
}

TriggerState poll_pressure_trigger(int trigger_fd, int wake_fd, std::chrono::milliseconds timeout) {
  pollfd watched[] = {{trigger_fd, POLLPRI, 0}, {wake_fd, POLLIN, 0}};
  ::poll(watched, 2, static_cast<int>(std::clamp<int64_t>(timeout.count(), -1, INT_MAX)));
  // A trigger that is gone reports POLLPRI as well.
  if ((watched[0].revents & (POLLERR | POLLHUP | POLLNVAL)) != 0) return TriggerState::kGone;
  return (watched[0].revents & POLLPRI) != 0 ? TriggerState::kFired : TriggerState::kQuiet;
}

}  // namespace memx::sys
