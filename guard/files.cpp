// Reads and writes, directly or through stdio. A wrapper that finds ordinary memory only jumps on.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "guard/transfer.h"
#include "guard/wrappers.h"

namespace memx::guard {
namespace {

using Direction = Transfer::Direction;
using Manner = Transfer::Manner;
using enum Transfer::Direction;

/// Tells apart the wrappers of two names that do the same, such as pread and pread64.
enum Name { kPlain, k64 };

constexpr off_t kCurrentOffset = -1;

/// The arguments that follow the buffers.
struct Placing {
  Placing() = default;
  explicit Placing(off_t at) : offset(at), is_valid(at >= 0) {}
  Placing(off_t at, int how) : offset(at), flags(how), is_valid(at >= kCurrentOffset) {}

  off_t offset = kCurrentOffset;
  int flags = 0;
  bool is_valid = true;
};

// Each piece goes through the simplest call that can do it.
ssize_t move_piece(Direction direction, int fd, MutableBytes piece, off_t offset, int flags) {
  const bool reads = direction == kRead;
  if (flags != 0) {
    const iovec part{piece.data(), piece.size()};
    return reads ? ::preadv2(fd, &part, 1, offset, flags) : ::pwritev2(fd, &part, 1, offset, flags);
  }
  if (offset == kCurrentOffset) {
    return reads ? ::read(fd, piece.data(), piece.size()) : ::write(fd, piece.data(), piece.size());
  }
  return reads ? ::pread(fd, piece.data(), piece.size(), offset)
               : ::pwrite(fd, piece.data(), piece.size(), offset);
}

ssize_t bounce_file(Transfer transfer, const Placing& placing) {
  const off_t offset = placing.offset;
  const int flags = placing.flags;
  constexpr int kAtomic = 0x40;
  if ((flags & RWF_APPEND) != 0) transfer.manner = Manner::kAppend;
  if ((flags & kAtomic) != 0) transfer.manner = Manner::kOnce;
  return transfer.bounce([&](MutableBytes piece, size_t done) {
    const off_t place = offset == kCurrentOffset ? offset : offset + static_cast<off_t>(done);
    return move_piece(transfer.direction, transfer.fd, piece, place, flags);
  });
}

// Out of line, so that the wrappers need no stack frame.
template <auto kWrapper, Direction kDirection, class... Offset>
[[gnu::noinline]] ssize_t move_buffer(int fd, void* data, size_t size, Offset... offset) {
  const iovec part{data, size};
  const Transfer transfer{kDirection, fd, {&part, 1}};
  const Placing placing{offset...};
  if (!placing.is_valid || transfer.needs_no_bounce()) {
    return pass_on<kWrapper>(fd, data, size, offset...);
  }
  return bounce_file(transfer, placing);
}

/// read and write; with an offset, pread and pwrite.
template <Direction kDirection, Name kName, class... Offset>
ssize_t one_buffer(int fd, void* data, size_t size, Offset... offset) {
  constexpr auto kSelf = one_buffer<kDirection, kName, Offset...>;
  if (is_managed(data)) [[unlikely]] {
    return move_buffer<kSelf, kDirection>(fd, data, size, offset...);
  }
  return pass_on<kSelf>(fd, data, size, offset...);
}

/// With _FORTIFY_SOURCE. The C library reports an overflow.
ssize_t checked_read(int fd, void* data, size_t size, size_t room) {
  if (size > room || !is_managed(data)) return pass_on<checked_read>(fd, data, size, room);
  return one_buffer<kRead, kPlain>(fd, data, size);
}

template <Name kName>
ssize_t checked_pread(int fd, void* data, size_t size, off_t offset, size_t room) {
  if (size > room || !is_managed(data)) {
    return pass_on<checked_pread<kName>>(fd, data, size, offset, room);
  }
  return one_buffer<kRead, kName, off_t>(fd, data, size, offset);
}

/// readv and writev; with an offset, preadv and pwritev; with flags too, preadv2 and pwritev2.
template <Direction kDirection, Name kName, class... Rest>
ssize_t many_buffers(int fd, const iovec* parts, int count, Rest... rest) {
  if (const Placing placing{rest...}; placing.is_valid && has_managed(parts, count)) {
    const Transfer transfer{kDirection, fd, Parts(parts, count)};
    if (!transfer.needs_no_bounce()) return bounce_file(transfer, placing);
  }
  return pass_on<many_buffers<kDirection, kName, Rest...>>(fd, parts, count, rest...);
}

/// All of stdio reaches the kernel through these two, by calls that stay inside the C library.
template <Direction kDirection>
ssize_t stream_buffer(FILE* stream, void* data, ssize_t size) {
  if (!is_managed(data)) return pass_on<stream_buffer<kDirection>>(stream, data, size);
  const iovec part{data, static_cast<size_t>(size)};
  const Transfer transfer{kDirection, ::fileno_unlocked(stream), {&part, 1}};
  const ssize_t count = transfer.bounce([&](MutableBytes piece, size_t) {
    return pass_on<stream_buffer<kDirection>>(stream, piece.data(), std::ssize(piece));
  });
  if (count >= 0 || kDirection == kRead) return count;
  stream->_flags |= _IO_ERR_SEEN;
  return 0;
}

// The pipe keeps the pages themselves, which memx would go on to use for other frames.
ssize_t guarded_vmsplice(int fd, const iovec* parts, size_t count, unsigned flags) {
  const int capacity = has_managed(parts, count) ? ::fcntl(fd, F_GETPIPE_SZ) : -1;
  if (capacity < 0) return pass_on<guarded_vmsplice>(fd, parts, count, flags);
  const bool reads = (::fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
  const Transfer transfer{reads ? kRead : kWrite, fd, Parts(parts, count), Manner::kLend,
                          static_cast<size_t>(capacity)};
  return transfer.bounce([&](MutableBytes piece, size_t) {
    const iovec part{piece.data(), piece.size()};
    return pass_on<guarded_vmsplice>(fd, &part, 1, flags);
  });
}

/// `fill(data, size)` returns the bytes filled.
template <class Fill>
ssize_t fill_managed(void* data, size_t size, Fill fill) {
  const iovec part{data, size};
  return Transfer{kRead, -1, {&part, 1}}.bounce(
      [&](MutableBytes piece, size_t) -> ssize_t { return fill(piece.data(), piece.size()); });
}

ssize_t guarded_getrandom(void* data, size_t size, unsigned flags) {
  const auto fill = [&](void* to, size_t count) {
    return pass_on<guarded_getrandom>(to, count, flags);
  };
  return is_managed(data) ? fill_managed(data, size, fill) : fill(data, size);
}

int guarded_getentropy(void* data, size_t size) {
  const Staged staged(data, size);
  return pass_on<guarded_getentropy>(staged.get(), size);
}

void guarded_arc4random_buf(void* data, size_t size) {
  const auto fill = [](void* to, size_t count) {
    pass_on<guarded_arc4random_buf>(to, count);
    return static_cast<ssize_t>(count);
  };
  // It cannot fail: if there is no buffer, the C library ends the process as it would have.
  if (!is_managed(data) || fill_managed(data, size, fill) < 0) fill(data, size);
}

}  // namespace

Hooks file_hooks() {
  return {hook<one_buffer<kRead, kPlain>>("read"),
          hook<one_buffer<kRead, kPlain, off_t>>("pread"),
          hook<one_buffer<kRead, k64, off_t>>("pread64"),
          hook<one_buffer<kWrite, kPlain>>("write"),
          hook<one_buffer<kWrite, kPlain, off_t>>("pwrite"),
          hook<one_buffer<kWrite, k64, off_t>>("pwrite64"),
          hook<checked_read>("__read_chk"),
          hook<checked_pread<kPlain>>("__pread_chk"),
          hook<checked_pread<k64>>("__pread64_chk"),
          hook<many_buffers<kRead, kPlain>>("readv"),
          hook<many_buffers<kRead, kPlain, off_t>>("preadv"),
          hook<many_buffers<kRead, k64, off_t>>("preadv64"),
          hook<many_buffers<kRead, kPlain, off_t, int>>("preadv2"),
          hook<many_buffers<kRead, k64, off_t, int>>("preadv64v2"),
          hook<many_buffers<kWrite, kPlain>>("writev"),
          hook<many_buffers<kWrite, kPlain, off_t>>("pwritev"),
          hook<many_buffers<kWrite, k64, off_t>>("pwritev64"),
          hook<many_buffers<kWrite, kPlain, off_t, int>>("pwritev2"),
          hook<many_buffers<kWrite, k64, off_t, int>>("pwritev64v2"),
          hook<stream_buffer<kRead>>("_IO_file_read", Hook::Callers::kTablesToo),
          hook<stream_buffer<kWrite>>("_IO_file_write", Hook::Callers::kTablesToo),
          hook<guarded_vmsplice>("vmsplice"),
          hook<guarded_getrandom>("getrandom"),
          hook<guarded_getentropy>("getentropy"),
          hook<guarded_arc4random_buf>("arc4random_buf")};
}

}  // namespace memx::guard
