#include "guard/transfer.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "guard/wrappers.h"

namespace memx::guard {
namespace {

using enum Transfer::Direction;
using enum Transfer::Manner;

constexpr size_t kLargestWhole = Transfer::kLargestWhole;

struct Pace {
  size_t piece;
  bool once;
};

bool is_byte_stream(int socket) {
  int type = 0;
  socklen_t size = sizeof type;
  return ::getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

Pace pace_of(const Transfer& transfer, size_t size) {
  const Pace whole{std::min(size, kLargestWhole), true};
  const Transfer::Manner manner = transfer.manner;
  if (size <= Bounce::kSmall || manner == kOnce || manner == kOnceWithGaps || manner == kLend) {
    return whole;
  }
  struct stat facts{};
  if (::fstat(transfer.fd, &facts) != 0) return {Bounce::kSmall, false};
  if (S_ISSOCK(facts.st_mode) && !is_byte_stream(transfer.fd)) return whole;
  // These take little at a time, and a second read would wait for more than the first has found.
  if (S_ISSOCK(facts.st_mode) || S_ISFIFO(facts.st_mode)) {
    return {Bounce::kSmall, transfer.direction == kRead && manner != kFill};
  }
  const bool appends = transfer.direction == kWrite &&
                       (manner == kAppend || (::fcntl(transfer.fd, F_GETFL) & O_APPEND) != 0);
  return appends && size <= kLargestWhole ? whole : Pace{std::min(size, kFrameSize), false};
}

bool fills_read_only(const Transfer& transfer) {
  return transfer.direction == kRead && std::ranges::any_of(transfer.parts, [](const iovec& part) {
           return part.iov_len > 0 && is_read_only(part.iov_base);
         });
}

/// Calls `copy(in_parts, in_piece, size)` to match `piece` with the parts' bytes from `offset`.
template <class Copy>
void match(Parts parts, size_t offset, MutableBytes piece, Copy copy) {
  for (const iovec& part : parts) {
    const size_t skipped = std::min(offset, part.iov_len);
    const size_t size = std::min(part.iov_len - skipped, piece.size());
    if (size > 0) copy(static_cast<std::byte*>(part.iov_base) + skipped, piece.data(), size);
    offset -= skipped;
    piece = piece.subspan(size);
  }
}

void gather(const std::byte* part, std::byte* piece, size_t size) {
  std::memcpy(piece, part, size);
}
void scatter(std::byte* part, const std::byte* piece, size_t size) {
  std::memcpy(part, piece, size);
}

}  // namespace

// A device reaches pinned pages without the page tables, so eviction would go unnoticed.
bool Transfer::needs_no_bounce() const {
  return pager_serves_the_kernel() && manner != kLend && !fills_read_only(*this) &&
         (::fcntl(fd, F_GETFL) & O_DIRECT) == 0;
}

ssize_t Transfer::run(const Step& step) const {
  size_t size = 0;
  for (const iovec& part : parts) {
    if (part.iov_len > SSIZE_MAX - size) return refuse(EINVAL);
    size += part.iov_len;
  }
  size = std::min(size, limit);
  if (fills_read_only(*this)) return refuse(EFAULT);
  const Pace pace = pace_of(*this, size);
  const Bounce bounce(pace.piece, manner == kLend ? Bounce::Use::kLent : Bounce::Use::kForTheCall);
  if (bounce.data() == nullptr) return refuse(ENOMEM);

  for (size_t done = 0;;) {
    const MutableBytes piece(bounce.data(), std::min(pace.piece, size - done));
    if (direction == kWrite || manner == kOnceWithGaps) match(parts, done, piece, gather);
    const ssize_t answer = step(piece, done);
    // As in the kernel, an error after some progress is left for the next call to meet.
    if (answer < 0) return done > 0 ? static_cast<ssize_t>(done) : answer;
    // With MSG_TRUNC it may be more than the piece.
    const auto count = static_cast<size_t>(answer);
    if (direction == kRead) match(parts, done, piece.first(std::min(count, piece.size())), scatter);
    done += count;
    if (pace.once || count < piece.size() || done >= size) return static_cast<ssize_t>(done);
  }
}

}  // namespace memx::guard
