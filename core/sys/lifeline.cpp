#include "core/sys/lifeline.h"

#include <fcntl.h>
#include <poll.h>

#include <array>

namespace memx::sys {

Lifeline Lifeline::create() {
  std::array<int, 2> ends{};
  Lifeline lifeline;
  lifeline.parent_end = Descriptor::from([&] {
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return -1;
    lifeline.child_end = Descriptor(ends[1]);
    // Without its end the child would seem to have gone.
    if (!lifeline.child_end.valid()) ::close(std::exchange(ends[0], -1));
    return ends[0];
  });
  return lifeline;
}

bool Lifeline::is_cut() const {
  const Descriptor::Number fd = parent_end.get();
  pollfd request{.fd = fd, .events = 0, .revents = 0};
  return ::poll(&request, 1, 0) == 1 && (request.revents & POLLHUP) != 0;
}

}  // namespace memx::sys
