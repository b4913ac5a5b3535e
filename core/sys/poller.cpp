#include "core/sys/poller.h"

#include <poll.h>
#include <sys/epoll.h>

#include "core/log.h"

namespace memx::sys {

Status wait_until_readable(int fd) {
  pollfd watched{.fd = fd, .events = POLLIN, .revents = 0};
  return ::poll(&watched, 1, -1) >= 0 || errno == EINTR ? Status() : system_failure(errno, "poll");
}

Result<Poller> Poller::create(int watched_fd) {
  Descriptor epoll(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll.valid()) return system_failure(errno, "epoll_create1");
  MEMX_ASSIGN(Doorbell bell, Doorbell::create());
  for (const int fd : {watched_fd, bell.fd()}) {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = fd}};
    if (::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
      return system_failure(errno, "epoll_ctl");
    }
  }
  return Poller(std::move(epoll), std::move(bell));
}

// The bell is never read: every write is a new edge, and its 64-bit count cannot fill up.
void Poller::ring() const { bell_.ring(); }

bool Poller::wait() const {
  epoll_event event{};
  const int count = ::epoll_wait(epoll_.get(), &event, 1, -1);
  if (count < 0 && errno != EINTR) {
    die(fmt::format("{}; leave memx's descriptors open",
                    system_failure(errno, "cannot wait for faults").message()));
  }
  return count == 1 && event.data.fd != bell_.fd();
}

}  // namespace memx::sys
