#include "core/sys/anchor.h"

#include <poll.h>
#include <sys/syscall.h>

#include "core/sys/futex.h"
#include "core/sys/thread.h"

namespace memx::sys {
namespace {

int keep_only(int fd) {
  constexpr unsigned kUnshare = 2;
  const bool kept = ::syscall(SYS_close_range, fd + 1, ~0U, kUnshare) == 0 &&
                    ::syscall(SYS_close_range, 0, fd - 1, 0) == 0;
  return kept ? 0 : errno;
}

}  // namespace

void Anchor::Shared::go_to(Step next) {
  for (uint32_t seen = step; seen < next && !step.compare_exchange_weak(seen, next);) {
  }
  wake_sleepers(step);
}

void Anchor::Shared::await(Step wanted) const {
  for (uint32_t seen = step; seen < wanted; seen = step) sleep_while_equal(step, seen);
}

Result<std::unique_ptr<Anchor>> Anchor::create(const Descriptor& file, Duty duty) {
  auto anchor = std::make_unique<Anchor>();
  const Descriptor::Number number = file.get();
  const auto hold = [shared = anchor->shared_, fd = int{number}, duty] {
    shared->error = keep_only(fd);
    shared->go_to(kHolding);
    if (duty == Duty::kWatch && shared->error == 0) {
      for (pollfd request{fd, POLLIN, 0}; ::poll(&request, 1, -1) < 0 && errno == EINTR;) {
      }
      shared->go_to(kReadable);
    }
    shared->await(kReleased);
  };
  MEMX_ASSIGN(std::thread thread, start_thread("memx-anchor", hold));
  thread.detach();
  anchor->shared_->await(kHolding);
  if (const int error = anchor->shared_->error) return system_failure(error, "close_range");
  return anchor;
}

Anchor::~Anchor() { shared_->go_to(kReleased); }

void Anchor::await_readable() const { shared_->await(kReadable); }

}  // namespace memx::sys
