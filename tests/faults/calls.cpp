// Stand-ins for the functions through which memx gets memory or reaches the kernel. Left out are
// those that valid arguments cannot fail: futex, sigaction, close, clocks, ids, ringing an eventfd.
#include <dlfcn.h>
#include <fcntl.h>
#include <liburing.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cerrno>

#include "core/units.h"
#include "tests/faults/injector.h"

namespace memx::test {

const Call kPoisonCall{"UFFDIO_POISON", {EINVAL}};

#if MEMX_CAN_INJECT
namespace {

using enum Call::Kind;

// On x86-64 and aarch64, six integers stand for the arguments of any of them, variadic or not.
using Function = long (*)(long, long, long, long, long, long);

Function next_in_line(std::atomic<Function>& known, const char* symbol) {
  if (known == nullptr) {
    const Spared spared;
    known = reinterpret_cast<Function>(::dlsym(RTLD_NEXT, symbol));
  }
  return known;
}

long refuse(int error, long result = -1) {
  errno = error;
  return result;
}

long part_of(long fd, long size) {
  const Spared spared;
  const bool direct = (::fcntl(static_cast<int>(fd), F_GETFL) & O_DIRECT) != 0;
  const auto half = static_cast<long>(round_up((size + 1) / 2, direct ? kDiskBlock : 1));
  return std::min(half, size);
}

const Call& open_call(long flags) {
  static constexpr Call kOpen{"open", {EMFILE}};
  static constexpr Call kUnnamed{"open(O_TMPFILE)", {}, {EOPNOTSUPP}};
  return (flags & O_TMPFILE) == O_TMPFILE ? kUnnamed : kOpen;
}

const Call& ioctl_call(long request) {
  static constexpr Call kOther{"ioctl", {ENOMEM}};
  static constexpr Call kCopy{"UFFDIO_COPY", {ENOMEM}};
  static constexpr Call kMove{"UFFDIO_MOVE", {}, {ENOMEM, EAGAIN}};
  static constexpr Call kProtect{"UFFDIO_WRITEPROTECT", {EAGAIN}};
  static constexpr Call kWake{"UFFDIO_WAKE", {ENOMEM}};
  switch (_IOC_NR(request)) {
    case _UFFDIO_COPY:
      return kCopy;
    case _UFFDIO_WRITEPROTECT:
      return kProtect;
    case _UFFDIO_WAKE:
      return kWake;
    // These are newer than the headers.
    case 0x05:
      return kMove;
    case 0x08:
      return kPoisonCall;
    default:
      return kOther;
  }
}

const Call* raw_call(long number) {
  static constexpr Call kUserfault{"userfaultfd", {EMFILE}};
  static constexpr Call kGetPolicy{"get_mempolicy", {}, {EPERM}};
  static constexpr Call kBind{"mbind", {}, {EPERM}};
  switch (number) {
    case SYS_userfaultfd:
      return &kUserfault;
    case SYS_get_mempolicy:
      return &kGetPolicy;
    case SYS_mbind:
      return &kBind;
    default:
      return nullptr;
  }
}

void spoil_transfers(io_uring_sq& queue) {
  static constexpr Call kRead{"a read through the ring", {EBADF}, {kShort}, kTransfer};
  static constexpr Call kWrite{"a write through the ring", {EBADF}, {kShort}, kTransfer};
  for (unsigned place = queue.sqe_head; place != queue.sqe_tail; ++place) {
    io_uring_sqe& entry = queue.sqes[place & *queue.kring_mask];
    // The doorbell.
    if (entry.len <= sizeof(uint64_t)) continue;
    const int error = intercept(entry.opcode == IORING_OP_READ ? kRead : kWrite);
    if (error == kShort) entry.len = static_cast<uint32_t>(part_of(entry.fd, entry.len));
    if (error == EBADF) entry.fd = -1;
  }
}

}  // namespace

// Defines `symbol`; the body follows, with the arguments a to f.
#define STAND_IN(symbol)                                                                   \
  constinit std::atomic<Function> next_##symbol = nullptr;                                 \
  long stand_in_##symbol(long a, long b, long c, long d, long e, long f) __asm__(#symbol); \
  long stand_in_##symbol(long a, long b, long c, long d, long e, long f)
#define REAL(symbol) next_in_line(next_##symbol, #symbol)(a, b, c, d, e, f)

// `result` is what the function returns for `error`.
#define FAILS_AS(symbol, result, ...)                                     \
  STAND_IN(symbol) {                                                      \
    static constexpr Call kCall{#symbol, __VA_ARGS__};                    \
    if (const int error = intercept(kCall)) return refuse(error, result); \
    return REAL(symbol);                                                  \
  }
#define FAILS(symbol, ...) FAILS_AS(symbol, -1, __VA_ARGS__)

// Up to a block, it is a probe or a file of /proc.
#define TRANSFERS(symbol, ...)                                                      \
  STAND_IN(symbol) {                                                                \
    static constexpr Call kSmall{#symbol, __VA_ARGS__, {EINTR, kShort}};            \
    static constexpr Call kLarge{#symbol, __VA_ARGS__, {EINTR, kShort}, kTransfer}; \
    const int error = intercept(c <= long{kDiskBlock} ? kSmall : kLarge);           \
    if (error == kShort) c = part_of(a, c);                                         \
    return error > 0 ? refuse(error) : REAL(symbol);                                \
  }

TRANSFERS(pread64, {EIO})
TRANSFERS(pwrite64, {ENOSPC})

FAILS(access, {ENOMEM})
FAILS(epoll_create1, {EMFILE})
FAILS(epoll_ctl, {ENOSPC})
FAILS(epoll_wait, {}, {EINTR})
FAILS(eventfd, {EMFILE})
FAILS(fallocate64, {ENOSPC}, {EOPNOTSUPP, EINTR})
FAILS(fchmod, {}, {EPERM})
FAILS(fdatasync, {EIO})
FAILS(fstat64, {EIO})
FAILS(fstatat64, {EIO})
FAILS(fstatfs64, {}, {EIO})
FAILS(fsync, {EIO})
FAILS(ftruncate64, {}, {ENOSPC})
FAILS(linkat, {ENOSPC})
FAILS(lstat, {EIO})
FAILS(madvise, {EAGAIN})
FAILS(memfd_create, {}, {EMFILE})
FAILS(mkdir, {ENOSPC})
FAILS(mkdirat, {ENOSPC})
FAILS(mkostemp64, {ENOSPC})
FAILS(mprotect, {ENOMEM})
FAILS(munlock, {}, {ENOMEM})
FAILS(pipe2, {EMFILE})
FAILS(poll, {}, {EINTR, ENOMEM})
FAILS(readlink, {EIO})
FAILS(renameat, {ENOSPC})
FAILS(renameat2, {ENOSPC}, {EINVAL})
FAILS(sched_getaffinity, {}, {EINVAL})
FAILS(stat, {EIO})
FAILS(stat64, {EIO})
FAILS(sync_file_range, {ENOSPC}, {ENOSYS})
FAILS(unlink, {EIO})
FAILS(unlinkat, {EIO})
FAILS_AS(opendir, 0, {EMFILE})
FAILS_AS(readdir64, 0, {EIO})
FAILS_AS(posix_fadvise64, error, {}, {EINVAL})
FAILS_AS(pthread_create, error, {EAGAIN})
FAILS_AS(io_uring_queue_init, -error, {ENOMEM})
FAILS_AS(io_uring_submit, -error, {EAGAIN})

STAND_IN(io_uring_submit_and_wait) {
  static constexpr Call kCall{"io_uring_submit_and_wait", {}, {EAGAIN, EPERM}};
  if (const int error = intercept(kCall)) return -error;
  spoil_transfers(reinterpret_cast<io_uring*>(a)->sq);
  return REAL(io_uring_submit_and_wait);
}

STAND_IN(open64) {
  const int error = intercept(open_call(b));
  return error != 0 ? refuse(error) : REAL(open64);
}

STAND_IN(openat64) {
  const int error = intercept(open_call(c));
  return error != 0 ? refuse(error) : REAL(openat64);
}

// memx reads only /proc and the userfaultfd this way, and the latter has nothing to fail with.
STAND_IN(read) {
  static constexpr Call kCall{"read", {}, {ENOMEM}};
  const int error = c % sizeof(uffd_msg) == 0 && c < 4096 ? 0 : intercept(kCall);
  return error != 0 ? refuse(error) : REAL(read);
}

STAND_IN(fcntl64) {
  static constexpr Call kDirect{"fcntl(O_DIRECT)", {}, {EINVAL}};
  static constexpr Call kOther{"fcntl", {EPERM}};
  const bool direct = static_cast<int>(b) == F_SETFL && (c & O_DIRECT) != 0;
  const int error = intercept(direct ? kDirect : kOther);
  return error != 0 ? refuse(error) : REAL(fcntl64);
}

STAND_IN(ioctl) {
  const int error = intercept(ioctl_call(b));
  return error != 0 ? refuse(error) : REAL(ioctl);
}

STAND_IN(syscall) {
  const Call* call = raw_call(a);
  const int error = call != nullptr ? intercept(*call) : 0;
  return error != 0 ? refuse(error) : REAL(syscall);
}

STAND_IN(mmap64) {
  static constexpr Call kCall{"mmap", {ENOMEM}};
  if (const int error = intercept(kCall)) return refuse(error);
  const long start = REAL(mmap64);
  if (start != -1 && a == 0) mapped_bytes += b;
  return start;
}

STAND_IN(mremap) {
  static constexpr Call kCall{"mremap", {ENOMEM}};
  if (const int error = intercept(kCall)) return refuse(error);
  const long start = REAL(mremap);
  if (start != -1 && (d & MREMAP_DONTUNMAP) == 0) mapped_bytes -= b;
  return start;
}

STAND_IN(munmap) {
  static constexpr Call kCall{"munmap", {}, {ENOMEM}};
  // Addresses that the kernel will not take back are no leak of memx's.
  mapped_bytes -= b;
  const int error = intercept(kCall);
  return error != 0 ? refuse(error) : REAL(munmap);
}

// Waiting for a lasting fault to pass would take seconds in each case.
STAND_IN(usleep) { return injected().lasting ? 0 : REAL(usleep); }

// dlsym() itself allocates, so these go by glibc's other names for them.
#define ALLOCATES(symbol, other_name)                           \
  long libc_##symbol(long a, long b) __asm__(#other_name);      \
  long stand_in_##symbol(long a, long b) __asm__(#symbol);      \
  long stand_in_##symbol(long a, long b) {                      \
    const int error = intercept(kAllocate);                     \
    return error != 0 ? refuse(error, 0) : libc_##symbol(a, b); \
  }

constexpr Call kAllocate{"malloc", {ENOMEM}, {}, kAllocation};
ALLOCATES(malloc, __libc_malloc)
ALLOCATES(calloc, __libc_calloc)
ALLOCATES(realloc, __libc_realloc)
ALLOCATES(aligned_alloc, __libc_memalign)
#endif

}  // namespace memx::test
