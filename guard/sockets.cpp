// Sending and receiving, on sockets and message queues.
#include <mqueue.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>

#include "guard/transfer.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

using Manner = Transfer::Manner;
using enum Transfer::Direction;

bool uses_managed(const msghdr* message) {
  return message != nullptr &&
         (is_managed(message) || is_managed(message->msg_name) ||
          is_managed(message->msg_control) || has_managed(message->msg_iov, message->msg_iovlen));
}

/// The header for one piece. The address and the control data go with the first.
class Envelope {
 public:
  explicit Envelope(const msghdr& message)
      : name_(message.msg_name, message.msg_namelen),
        control_(message.msg_control, message.msg_controllen),
        first_{name_.get(),    message.msg_namelen,    &part_, 1,
               control_.get(), message.msg_controllen, 0} {}

  msghdr* around(MutableBytes piece, size_t done) {
    part_ = {piece.data(), piece.size()};
    return done == 0 ? &first_ : &later_;
  }
  const msghdr& first() const { return first_; }

 private:
  const Staged<void> name_, control_;
  iovec part_{};
  msghdr first_;
  msghdr later_{nullptr, 0, &part_, 1, nullptr, 0, 0};
};

ssize_t send_managed(int fd, const msghdr& message, int flags) {
  if (message.msg_iovlen > IOV_MAX) return refuse(EMSGSIZE);
  Transfer transfer{kWrite, fd, Parts(message.msg_iov, message.msg_iovlen)};
  if ((flags & (MSG_OOB | MSG_EOR)) != 0) transfer.manner = Manner::kOnce;
  if ((flags & MSG_ZEROCOPY) != 0) transfer.manner = Manner::kLend;
  if (transfer.needs_no_bounce()) return ::sendmsg(fd, &message, flags);
  // Copies that are not written back, since these may be read-only.
  const Staged<const void> name(message.msg_name, message.msg_namelen);
  const Staged<const void> control(message.msg_control, message.msg_controllen);
  Envelope envelope({const_cast<void*>(name.get()), message.msg_namelen, nullptr, 0,
                     const_cast<void*>(control.get()), message.msg_controllen, 0});
  return transfer.bounce([&](MutableBytes piece, size_t done) {
    return ::sendmsg(fd, envelope.around(piece, done), done == 0 ? flags : flags & ~MSG_FASTOPEN);
  });
}

ssize_t receive_managed(int fd, msghdr& message, int flags) {
  if (message.msg_iovlen > IOV_MAX) return refuse(EMSGSIZE);
  Transfer transfer{kRead, fd, Parts(message.msg_iov, message.msg_iovlen)};
  if ((flags & MSG_WAITALL) != 0) transfer.manner = Manner::kFill;
  if ((flags & (MSG_PEEK | MSG_OOB | MSG_ERRQUEUE)) != 0) transfer.manner = Manner::kOnce;
  if ((flags & MSG_TRUNC) != 0) transfer.manner = Manner::kOnceWithGaps;
  if (transfer.needs_no_bounce()) return ::recvmsg(fd, &message, flags);
  Envelope envelope(message);
  const ssize_t count = transfer.bounce([&](MutableBytes piece, size_t done) -> ssize_t {
    // As in the kernel, control data ends the call.
    if (done > 0 && envelope.first().msg_controllen > 0) return 0;
    return ::recvmsg(fd, envelope.around(piece, done), flags);
  });
  if (count < 0) return count;
  message.msg_namelen = envelope.first().msg_namelen;
  message.msg_controllen = envelope.first().msg_controllen;
  message.msg_flags = envelope.first().msg_flags;
  return count;
}

ssize_t guarded_sendmsg(int fd, const msghdr* message, int flags) {
  if (uses_managed(message)) return send_managed(fd, *message, flags);
  return pass_on<guarded_sendmsg>(fd, message, flags);
}

ssize_t guarded_recvmsg(int fd, msghdr* message, int flags) {
  if (uses_managed(message)) return receive_managed(fd, *message, flags);
  return pass_on<guarded_recvmsg>(fd, message, flags);
}

ssize_t guarded_sendto(int fd, void* data, size_t size, int flags, sockaddr* to, socklen_t length) {
  if (!is_managed(data) && !is_managed(to)) {
    return pass_on<guarded_sendto>(fd, data, size, flags, to, length);
  }
  iovec part{data, size};
  return send_managed(fd, {to, length, &part, 1, nullptr, 0, 0}, flags);
}

ssize_t guarded_recvfrom(int fd, void* data, size_t size, int flags, sockaddr* from,
                         socklen_t* length) {
  if (!is_managed(data) && !is_managed(from) && !is_managed(length)) {
    return pass_on<guarded_recvfrom>(fd, data, size, flags, from, length);
  }
  const bool wants_name = from != nullptr && length != nullptr;
  iovec part{data, size};
  msghdr message{from, wants_name ? *length : 0, &part, 1, nullptr, 0, 0};
  const ssize_t count = receive_managed(fd, message, flags);
  if (count >= 0 && wants_name) *length = message.msg_namelen;
  return count;
}

ssize_t guarded_send(int fd, void* data, size_t size, int flags) {
  if (is_managed(data)) return guarded_sendto(fd, data, size, flags, nullptr, 0);
  return pass_on<guarded_send>(fd, data, size, flags);
}

ssize_t guarded_recv(int fd, void* data, size_t size, int flags) {
  if (is_managed(data)) return guarded_recvfrom(fd, data, size, flags, nullptr, nullptr);
  return pass_on<guarded_recv>(fd, data, size, flags);
}

// These two are for _FORTIFY_SOURCE. The C library reports an overflow.
ssize_t checked_recv(int fd, void* data, size_t size, size_t room, int flags) {
  if (size > room) return pass_on<checked_recv>(fd, data, size, room, flags);
  return guarded_recv(fd, data, size, flags);
}

ssize_t checked_recvfrom(int fd, void* data, size_t size, size_t room, int flags, sockaddr* from,
                         socklen_t* length) {
  if (size > room) return pass_on<checked_recvfrom>(fd, data, size, room, flags, from, length);
  return guarded_recvfrom(fd, data, size, flags, from, length);
}

std::span<mmsghdr> managed_batch(mmsghdr* messages, unsigned count) {
  const std::span batch(messages, messages != nullptr ? std::min<unsigned>(count, IOV_MAX) : 0);
  const auto is_ours = [](const mmsghdr& each) { return uses_managed(&each.msg_hdr); };
  return std::ranges::any_of(batch, is_ours) ? batch : std::span<mmsghdr>();
}

/// `move(message, done)` returns its bytes or -1, and `goes_on(message)` whether the next is due.
template <class Move, class GoesOn>
int one_by_one(std::span<mmsghdr> batch, Move move, GoesOn goes_on) {
  int done = 0;
  for (mmsghdr& each : batch) {
    const ssize_t count = move(each.msg_hdr, done);
    if (count < 0) return done > 0 ? done : -1;
    each.msg_len = static_cast<unsigned>(count);
    ++done;
    if (!goes_on(each)) break;
  }
  return done;
}

int guarded_sendmmsg(int fd, mmsghdr* messages, unsigned count, int flags) {
  const std::span batch = managed_batch(messages, count);
  if (batch.empty()) return pass_on<guarded_sendmmsg>(fd, messages, count, flags);
  const auto went_whole = [](const mmsghdr& sent) {
    size_t size = 0;
    for (const iovec& part : Parts(sent.msg_hdr.msg_iov, sent.msg_hdr.msg_iovlen)) {
      size += part.iov_len;
    }
    return sent.msg_len == size;
  };
  return one_by_one(
      batch, [&](const msghdr& message, int) { return send_managed(fd, message, flags); },
      went_whole);
}

int guarded_recvmmsg(int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
  using namespace std::chrono;
  const std::span batch = managed_batch(messages, count);
  if (batch.empty()) {
    const Staged staged(timeout, sizeof *timeout);
    return pass_on<guarded_recvmmsg>(fd, messages, count, flags, staged.get());
  }
  const auto receive = [&](msghdr& message, int done) {
    const bool hurries = done > 0 && (flags & MSG_WAITFORONE) != 0;
    return receive_managed(fd, message, (flags & ~MSG_WAITFORONE) | (hurries ? MSG_DONTWAIT : 0));
  };
  // The kernel too looks at the time only after a message, and leaves what remains of it.
  auto last_look = steady_clock::now();
  return one_by_one(batch, receive, [&](const mmsghdr&) {
    if (timeout == nullptr) return true;
    const auto now = steady_clock::now();
    const nanoseconds left =
        std::max(0ns, seconds(timeout->tv_sec) + nanoseconds(timeout->tv_nsec) - (now - last_look));
    last_look = now;
    *timeout = {left / 1s, (left % 1s).count()};
    return left > 0ns;
  });
}

/// mq_send; with a deadline, mq_timedsend.
template <class... Deadline>
int guarded_mq_send(mqd_t queue, const char* data, size_t size, unsigned priority,
                    Deadline... deadline) {
  const Staged staged(data, size);
  return pass_on<guarded_mq_send<Deadline...>>(queue, staged.get(), size, priority,
                                               Staged(deadline, sizeof *deadline).get()...);
}

template <class... Deadline>
ssize_t guarded_mq_receive(mqd_t queue, char* data, size_t size, unsigned* priority,
                           Deadline... deadline) {
  const Staged staged(data, std::min(size, Transfer::kLargestWhole));
  return pass_on<guarded_mq_receive<Deadline...>>(queue, staged.get(), size,
                                                  Staged(priority, sizeof *priority).get(),
                                                  Staged(deadline, sizeof *deadline).get()...);
}

// A message of System V starts with its type.
int guarded_msgsnd(int queue, const void* message, size_t size, int flags) {
  const Staged staged(message, sizeof(long) + size);
  return pass_on<guarded_msgsnd>(queue, staged.get(), size, flags);
}

ssize_t guarded_msgrcv(int queue, void* message, size_t size, long type, int flags) {
  const Staged staged(message, sizeof(long) + size);
  return pass_on<guarded_msgrcv>(queue, staged.get(), size, type, flags);
}

}  // namespace

Hooks socket_hooks() {
  return {hook<guarded_send>("send"),
          hook<guarded_sendto>("sendto"),
          hook<guarded_sendmsg>("sendmsg"),
          hook<guarded_sendmmsg>("sendmmsg"),
          hook<guarded_recv>("recv"),
          hook<guarded_recvfrom>("recvfrom"),
          hook<guarded_recvmsg>("recvmsg"),
          hook<guarded_recvmmsg>("recvmmsg"),
          hook<checked_recv>("__recv_chk"),
          hook<checked_recvfrom>("__recvfrom_chk"),
          hook<guarded_mq_send<>>("mq_send"),
          hook<guarded_mq_send<const timespec*>>("mq_timedsend"),
          hook<guarded_mq_receive<>>("mq_receive"),
          hook<guarded_mq_receive<const timespec*>>("mq_timedreceive"),
          hook<guarded_msgsnd>("msgsnd"),
          hook<guarded_msgrcv>("msgrcv")};
}

}  // namespace memx::guard
