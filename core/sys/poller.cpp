#include "core/sys/poller.h"

#include <sys/epoll.h>

#include <algorithm>
#include <climits>

#include "core/log.h"

namespace memx::sys {
namespace {

enum Source : uint32_t { kBell, kWatched };

Status add(const Descriptor& epoll, const Descriptor& descriptor, uint32_t events, Source source) {
  epoll_event event{.events = events | EPOLLET, .data = {.u32 = source}};
  if (::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, descriptor.get(), &event) == 0) return {};
  return system_failure(errno, "epoll_ctl");
}

}  // namespace

Result<Poller> Poller::create() {
  Descriptor epoll = Descriptor::from([] { return ::epoll_create1(EPOLL_CLOEXEC); });
  if (!epoll.valid()) return system_failure(errno, "epoll_create1");
  MEMX_ASSIGN(Doorbell bell, Doorbell::create());
  MEMX_TRY(add(epoll, bell.descriptor(), EPOLLIN, kBell));
  return Poller(std::move(epoll), std::move(bell));
}

Status Poller::watch(const Descriptor& descriptor, Event event) const {
  uint32_t events = event == Event::kUrgent ? EPOLLPRI : EPOLLIN;
  if (event == Event::kReadableForOne) events |= EPOLLEXCLUSIVE;
  return add(epoll_, descriptor, events, kWatched);
}

// The bell is never read: every write is a new edge, and its 64-bit count cannot fill up.
void Poller::ring() const { bell_.ring(); }

bool Poller::wait(std::chrono::milliseconds timeout) const {
  epoll_event event{};
  // Not pinned for the wait, which has no end. Once that has begun, the number does not matter.
  const int number = epoll_.get();
  const int count = ::epoll_wait(
      number, &event, 1, static_cast<int>(std::clamp<int64_t>(timeout.count(), -1, INT_MAX)));
  if (const int error = errno; count < 0 && error != EINTR && epoll_.get() == number) {
    die(system_failure(error, "cannot wait for faults").message());
  }
  // A pressure trigger whose cgroup has gone reports an error as well as its event.
  return count == 1 && event.data.u32 == kWatched && (event.events & EPOLLERR) == 0;
}

}  // namespace memx::sys
