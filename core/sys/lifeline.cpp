#include "core/sys/lifeline.h"

#include <fcntl.h>
#include <poll.h>

#include <array>

namespace memx::sys {

Lifeline Lifeline::create() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool Lifeline::is_cut() const {
  pollfd request{.fd = parent_end.get(), .events = 0, .revents = 0};
  return ::poll(&request, 1, 0) == 1 && (request.revents & POLLHUP) != 0;
}

}  // namespace memx::sys
