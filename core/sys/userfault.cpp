#include "core/sys/userfault.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "core/log.h"
#include "core/sys/bus_error.h"
#include "core/sys/memory.h"
#include "core/sys/patience.h"

namespace memx::sys {
namespace {

// Newer than the kernel headers of Debian 12.
struct MoveRequest {
  uint64_t to, from, length, mode;
  int64_t moved;
};
struct PoisonRequest {
  uffdio_range range;
  uint64_t mode;
  int64_t updated;
};
constexpr unsigned long kMoveIoctl = _IOWR(0xAA, 0x05, MoveRequest);
constexpr unsigned long kPoisonIoctl = _IOWR(0xAA, 0x08, PoisonRequest);
constexpr unsigned long kDeviceNewIoctl = _IO(0xAA, 0x00);
constexpr uint64_t kMoveDontWake = 1;
/// Minor faults and write protection on shared memory.
constexpr uint64_t kFileFeatures = uint64_t{1} << 10 | uint64_t{1} << 12;
constexpr uint64_t kPoisonFeature = uint64_t{1} << 14;
constexpr uint64_t kMoveFeature = uint64_t{1} << 16;

uint64_t address_of(const std::byte* pointer) { return reinterpret_cast<uint64_t>(pointer); }
uffdio_range range_of(Bytes range) { return {address_of(range.data()), range.size()}; }

// After a request has failed. There is no caller to tell, and going on would show wrong bytes.
void wait_or_die(Patience& patience, const char* request) {
  // ESRCH: another thread is ending the process.
  const int error = errno;
  if (patience.wait_out(error == ESRCH ? EAGAIN : error)) return;
  die(fmt::format(
      "{}. {}", system_failure(error, request).message(),
      error == ENOMEM
          ? "Give the process more memory, or lower MEMX_BUDGET"
          : "Managed memory must not be passed to munmap, mremap, mprotect or madvise"));
}

struct Opened {
  Descriptor descriptor;
  Userfault::Access access;
};

Result<Opened> new_descriptor() {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  auto access = Userfault::Access::kFull;
  Descriptor made = Descriptor::from([] { return ::syscall(SYS_userfaultfd, kFlags); });
  if (!made.valid()) {
    access = Userfault::Access::kDevice;
    const Descriptor device = Descriptor::open("/dev/userfaultfd", O_RDWR);
    if (device.valid()) {
      made = Descriptor::from([&] { return ::ioctl(device.get(), kDeviceNewIoctl, kFlags); });
    }
  }
  if (!made.valid()) {
    access = Userfault::Access::kUserModeOnly;
    made =
        Descriptor::from([] { return ::syscall(SYS_userfaultfd, kFlags | UFFD_USER_MODE_ONLY); });
  }
  if (made.valid()) return Opened{std::move(made), access};
  const Status refusal = system_failure(errno, "userfaultfd is not available");
  return fail(refusal.code(), "{}; in a container, pass in /dev/userfaultfd", refusal.message());
}

// Returns the features that the kernel offers. Works once for each descriptor.
Result<uint64_t> enable(const Descriptor& descriptor, uint64_t features) {
  uffdio_api request{.api = UFFD_API, .features = features, .ioctls = 0};
  if (::ioctl(descriptor.get(), UFFDIO_API, &request) != 0) {
    return system_failure(errno, "UFFDIO_API");
  }
  return uint64_t{request.features};
}

}  // namespace

Userfault::Userfault(Descriptor descriptor, Access access, uint64_t offered)
    : descriptor_(std::move(descriptor)), access_(access), offered_(offered) {}

bool Userfault::can_move() const { return (offered_ & kMoveFeature) != 0; }

bool Userfault::can_watch_files() const { return (offered_ & kFileFeatures) == kFileFeatures; }

Result<Userfault> Userfault::open() {
  MEMX_ASSIGN(const Opened probe, new_descriptor());
  MEMX_ASSIGN(const uint64_t offered, enable(probe.descriptor, 0));
  // The same call, with nothing to close, is what anchors the descriptor.
  if (::syscall(SYS_close_range, ~0U, ~0U, 0) != 0) {
    return system_failure(errno, "userfaultfd is not safe without close_range");
  }
  constexpr uint64_t kNeeded = UFFD_FEATURE_THREAD_ID | UFFD_FEATURE_PAGEFAULT_FLAG_WP;
  if ((offered & kNeeded) != kNeeded) {
    return fail(ENOTSUP, "this kernel's userfaultfd cannot write-protect pages; use a newer one");
  }
  MEMX_ASSIGN(Opened opened, new_descriptor());
  const uint64_t wanted = kNeeded | (offered & (kMoveFeature | kPoisonFeature));
  MEMX_TRY(enable(opened.descriptor, wanted).status());
  return Userfault(std::move(opened.descriptor), opened.access, offered);
}

Status Userfault::reopen() {
  descriptor_ = {};
  MEMX_ASSIGN(*this, open());
  return {};
}

bool Userfault::ask(unsigned long request, void* argument) const {
  if (::ioctl(descriptor_.unchecked(), request, argument) == 0) return true;
  descriptor_.check();
  return false;
}

Status Userfault::register_range(MutableBytes range, uint64_t mode) const {
  uffdio_register request{.range = range_of(range), .mode = mode, .ioctls = 0};
  if (ask(UFFDIO_REGISTER, &request)) return {};
  return system_failure(errno, "UFFDIO_REGISTER");
}

Status Userfault::watch(MutableBytes range, bool trap_missing) const {
  return register_range(
      range, UFFDIO_REGISTER_MODE_WP | (trap_missing ? UFFDIO_REGISTER_MODE_MISSING : 0));
}

Status Userfault::trap_minor(MutableBytes range) const {
  return register_range(range, UFFDIO_REGISTER_MODE_MINOR);
}

void Userfault::ignore(MutableBytes range) const {
  uffdio_range request = range_of(range);
  for (Patience patience; !ask(UFFDIO_UNREGISTER, &request);) {
    wait_or_die(patience, "UFFDIO_UNREGISTER");
  }
}

size_t Userfault::read_faults(std::span<Fault> faults) const {
  std::array<uffd_msg, 16> messages;
  MEMX_CHECK(faults.size() <= messages.size());
  const ssize_t size = ::read(descriptor_.get(), messages.data(), faults.size() * sizeof(uffd_msg));
  if (size < 0 && errno == EAGAIN) return 0;
  if (size < 0) die(system_failure(errno, "cannot read from the userfaultfd").message());
  const size_t count = size / sizeof(uffd_msg);
  for (size_t i = 0; i < count; ++i) {
    MEMX_CHECK(messages[i].event == UFFD_EVENT_PAGEFAULT);
    const auto& fault = messages[i].arg.pagefault;
    const bool minor = (fault.flags & UFFD_PAGEFAULT_FLAG_MINOR) != 0;
    const uint64_t write = minor ? UFFD_PAGEFAULT_FLAG_WRITE : UFFD_PAGEFAULT_FLAG_WP;
    faults[i] = {reinterpret_cast<std::byte*>(fault.address), static_cast<pid_t>(fault.feat.ptid),
                 (fault.flags & write) != 0, minor};
  }
  return count;
}

void Userfault::copy(std::byte* to, Bytes from, bool write_protect) const {
  for (Patience patience; !from.empty();) {
    uffdio_copy request{
        .dst = address_of(to),
        .src = address_of(from.data()),
        .len = from.size(),
        .mode = UFFDIO_COPY_MODE_DONTWAKE | (write_protect ? UFFDIO_COPY_MODE_WP : 0),
        .copy = 0};
    if (ask(UFFDIO_COPY, &request)) return;
    if (request.copy > 0) {
      to += request.copy;
      from = from.subspan(request.copy);
    } else {
      wait_or_die(patience, "UFFDIO_COPY");
    }
  }
}

size_t Userfault::move(std::byte* to, MutableBytes from) const {
  size_t done = 0;
  for (int stalls = 0; done < from.size() && stalls < 16;) {
    MoveRequest request{address_of(to + done), address_of(from.data() + done), from.size() - done,
                        kMoveDontWake, 0};
    if (ask(kMoveIoctl, &request)) return from.size();
    if (request.moved > 0) {
      done += request.moved;
    } else if (errno == EAGAIN) {
      ++stalls;
    } else {
      break;
    }
  }
  return done;
}

void Userfault::write_protect(MutableBytes range, bool on) const {
  uffdio_writeprotect request{
      .range = range_of(range),
      .mode = on ? UFFDIO_WRITEPROTECT_MODE_WP : UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
  for (Patience patience; !ask(UFFDIO_WRITEPROTECT, &request);) {
    wait_or_die(patience, "UFFDIO_WRITEPROTECT");
  }
}

void Userfault::wake(MutableBytes range) const {
  uffdio_range request = range_of(range);
  for (Patience patience; !ask(UFFDIO_WAKE, &request);) {
    wait_or_die(patience, "UFFDIO_WAKE");
  }
}

bool Userfault::poison(MutableBytes range, pid_t thread) const {
  PoisonRequest request{range_of(range), 0, 0};
  if ((offered_ & kPoisonFeature) != 0 && ask(kPoisonIoctl, &request)) return true;
  send_bus_error(thread);
  return request.updated > 0;
}

// Poison alone would not do: nothing tells when the thread has met it, so a handler that frees
// memory and tries again would meet it too. But nothing else gets a thread out of a system call.
void Userfault::refuse(MutableBytes range, pid_t thread) const {
  PoisonRequest request{range_of(range), 0, 0};
  interrupt_access(thread, range.data(), [&] {
    if ((offered_ & kPoisonFeature) != 0) ask(kPoisonIoctl, &request);
  });
  if (request.updated > 0) discard(range);
  wake(range);
}

}  // namespace memx::sys
