#include "core/host/pressure.h"

#include "core/host/cgroups.h"
#include "core/sys/pressure_file.h"

namespace memx {
namespace {

// The shortest window that an unprivileged process may ask for.
constexpr std::chrono::seconds kWindow{2};
constexpr std::chrono::milliseconds kStall{100};

sys::Descriptor watch(const std::string& path) {
  return sys::open_pressure_trigger(path, kStall, kWindow);
}

}  // namespace

sys::Descriptor open_pressure_watch() {
  if (const Result<Cgroups> cgroups = Cgroups::find(""); cgroups.ok() && !cgroups->v2.empty()) {
    sys::Descriptor of_group = watch(cgroups->v2.front() + "/memory.pressure");
    if (of_group.valid()) return of_group;
  }
  return watch("/proc/pressure/memory");
}

}  // namespace memx
