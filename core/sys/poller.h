#pragma once

#include <chrono>

#include "core/status.h"
#include "core/sys/descriptor.h"
#include "core/sys/doorbell.h"

namespace memx::sys {

/// Lets many threads sleep on outside descriptors and a bell. Each event wakes one of them, the one
/// that slept last, whose caches are warm. Unlike poll(), it follows a descriptor whose number
/// changes. Thread-safe.
class Poller {
 public:
  enum class Event {
    kReadable,
    /// Of the pollers that watch the descriptor so, only one that has a sleeper is woken.
    kReadableForOne,
    kUrgent,
  };
  static constexpr std::chrono::milliseconds kForEver{-1};

  static Result<Poller> create();
  Status watch(const Descriptor& descriptor, Event event = Event::kReadable) const;

  void ring() const;
  /// Sleeps until the bell rings, the time passes or, which gives true, a watched event comes. Data
  /// that is left unread is not announced again. May return early.
  bool wait(std::chrono::milliseconds timeout = kForEver) const;

 private:
  Poller(Descriptor epoll, Doorbell bell) : epoll_(std::move(epoll)), bell_(std::move(bell)) {}
  Descriptor epoll_;
  Doorbell bell_;
};

}  // namespace memx::sys
