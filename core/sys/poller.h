#pragma once

#include "core/status.h"
#include "core/sys/descriptor.h"
#include "core/sys/doorbell.h"

namespace memx::sys {

/// Sleeps until the descriptor can be read. May return early.
Status wait_until_readable(int fd);

/// Lets many threads sleep on one outside descriptor and a bell. Each event wakes one of them, the
/// one that slept last, whose caches are warm. Thread-safe.
class Poller {
 public:
  static Result<Poller> create(int watched_fd);

  void ring() const;
  /// Sleeps until the bell rings or, which gives true, new data arrives on the descriptor. Data
  /// that is left unread is not announced again.
  bool wait() const;

 private:
  Poller(Descriptor epoll, Doorbell bell) : epoll_(std::move(epoll)), bell_(std::move(bell)) {}
  Descriptor epoll_;
  Doorbell bell_;
};

}  // namespace memx::sys
