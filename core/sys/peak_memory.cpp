#include "core/sys/peak_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/sys/descriptor.h"
#include "core/text.h"
#include "core/units.h"

namespace memx::sys {

Result<uint64_t> peak_memory() {
  MEMX_ASSIGN(const std::string status, text::read("/proc/self/status"));
  const std::optional<uint64_t> kibibytes = text::keyed_number(status, "VmHWM");
  if (!kibibytes) return fail(ENOTSUP, "/proc/self/status has no VmHWM");
  return *kibibytes * kKiB;
}

Status reset_peak_memory() {
  const Descriptor file = Descriptor::open("/proc/self/clear_refs", O_WRONLY);
  if (file.valid() && ::write(file.get(), "5", 1) == 1) return {};
  return system_failure(errno, "cannot write to /proc/self/clear_refs");
}

}  // namespace memx::sys
