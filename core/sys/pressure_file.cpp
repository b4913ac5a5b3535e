#include "core/sys/pressure_file.h"

#include <fcntl.h>
#include <fmt/core.h>

namespace memx::sys {

Descriptor open_pressure_trigger(const std::string& path, std::chrono::microseconds stall,
                                 std::chrono::microseconds window) {
  Descriptor trigger = Descriptor::open(path.c_str(), O_RDWR | O_NONBLOCK);
  const std::string rule = fmt::format("some {} {}", stall.count(), window.count());
  // The kernel overwrites the last byte with a terminator, so send one.
  if (!trigger.valid() || ::write(trigger.get(), rule.c_str(), rule.size() + 1) < 0) return {};
  return trigger;
}

}  // namespace memx::sys
