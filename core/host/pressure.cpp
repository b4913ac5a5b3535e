#include "core/host/pressure.h"

#include "core/host/cgroups.h"
#include "core/sys/pressure_file.h"

namespace memx {
namespace {

// The shortest window that an unprivileged process may ask for.
constexpr std::chrono::seconds kWindow{2};
constexpr std::chrono::milliseconds kStall{100};

PressureWatch watch(const std::string& path) {
  return PressureWatch(sys::open_pressure_trigger(path, kStall, kWindow));
}

}  // namespace

PressureWatch PressureWatch::open() {
  if (const Result<Cgroups> cgroups = Cgroups::find(""); cgroups.ok() && !cgroups->v2.empty()) {
    PressureWatch of_group = watch(cgroups->v2.front() + "/memory.pressure");
    if (of_group.has_trigger()) return of_group;
  }
  return watch("/proc/pressure/memory");
}

bool PressureWatch::wait(int wake_fd, std::chrono::milliseconds timeout) {
  const sys::TriggerState state = sys::poll_pressure_trigger(trigger_.get(), wake_fd, timeout);
  if (state == sys::TriggerState::kGone) trigger_ = {};
  return state == sys::TriggerState::kFired;
}

}  // namespace memx
