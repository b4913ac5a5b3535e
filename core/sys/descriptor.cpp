#include "core/sys/descriptor.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <span>

#include "core/log.h"
#include "core/sys/futex.h"
#include "core/sys/reentrant_lock.h"

#ifdef __SANITIZE_THREAD__
extern "C" void __sanitizer_syscall_pre_impl_close(long fd);
#endif

namespace memx::sys {
namespace {

/// Above the numbers that programs choose by hand, but within the kernel's first table of 64:
/// growing that stalls a process with threads for milliseconds.
constexpr int kFirstChoice = 32;
/// The mark is the signal that the open file would send for O_ASYNC, which memx never turns on.
/// Unlike an inode, it tells one eventfd from another.
constexpr long kMark = 61;

struct Slot {
  /// No descriptor of memx has these numbers.
  static constexpr int kFree = 0, kLost = -1;
  std::atomic<int> number = kFree;
  /// O_PATH takes no mark.
  std::atomic<bool> marked = false;
};

/// Held while a Descriptor goes to another number, and across a fork. The kernel copies the table
/// of descriptors before the memory, so a child would otherwise find another file under the new
/// number. Taken before `changing`.
constinit ReentrantLock moving;
/// Held to change the slots, and from opening a number until it is in one.
constinit ReentrantLock changing;
/// While a number may be open that is in no slot yet.
constinit std::atomic<bool> opening = false;
constinit std::array<Slot, 1 << 16> all_slots;
constinit std::atomic<size_t> slots_used = 0;
constinit std::atomic<uint64_t> retirements = 0;
/// NumberPins, by the parity of the era in which they were made.
constinit std::array<std::atomic<unsigned>, 2> pins{};
constinit std::atomic<unsigned> era = 0;

void resume_in_child() {
  // The threads that had pins or were opening are not in the child.
  pins[0] = pins[1] = 0;
  opening = false;
  moving.release_after_fork();
}

// Before memx's other hooks, so that the lock is taken after they have waited for other threads,
// and is free again when they go on.
[[gnu::constructor(101)]] void register_fork_hooks() {
  ::pthread_atfork([] { moving.take_before_fork(); }, [] { moving.release_after_fork(); },
                   resume_in_child);
}

class Opening {
 public:
  Opening() = default;
  Opening(const Opening&) = delete;
  ~Opening() { opening = outer_; }

 private:
  const bool outer_ = opening.exchange(true);
};

std::span<Slot> slots() { return std::span(all_slots).first(slots_used); }

Slot* slot_with(int number) {
  const std::span<Slot> used = slots();
  const auto found =
      std::ranges::find_if(used, [&](const Slot& slot) { return slot.number == number; });
  return found != used.end() ? &*found : nullptr;
}

Slot* free_slot() {
  Slot* slot = slot_with(Slot::kFree);
  return slot == nullptr && slots_used < all_slots.size() ? &all_slots[slots_used++] : slot;
}

// Not fcntl() and close(), at which a thread can be cancelled.
long control(int fd, int request, long argument = 0) {
  return ::syscall(SYS_fcntl, fd, request, argument);
}
void close_number(int fd) {
#ifdef __SANITIZE_THREAD__
  // It would take the next file with this number for the same one.
  __sanitizer_syscall_pre_impl_close(fd);
#endif
  ::syscall(SYS_close, fd);
}

bool is_intact(const Slot& slot, int number) {
  if (number == Slot::kLost) return false;
  const int saved_errno = errno;
  const long mark = slot.marked ? control(number, F_GETSIG) : kMark;
  const bool intact = mark == kMark || (mark < 0 && errno != EBADF);
  errno = saved_errno;
  return intact;
}

int duplicate(int fd) {
  const long high = control(fd, F_DUPFD_CLOEXEC, kFirstChoice);
  return static_cast<int>(high >= 0 ? high : control(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

// The kernel has just given out this number, so a slot that still has it has been robbed.
void assign(Slot& slot, int number) {
  if (Slot* robbed = slot_with(number)) robbed->number = Slot::kLost;
  slot.number = number;
}

// The old number stays in a slot, so that no other thread closes or replaces it under a pin.
Slot* retire(Slot& slot) {
  const Opening in_progress;
  const int old = slot.number;
  Slot* retired = free_slot();
  if (retired == nullptr) errno = EMFILE;
  const int copy = retired != nullptr ? duplicate(old) : -1;
  if (copy < 0) return nullptr;
  retired->marked = slot.marked.load();
  ++retirements;
  retired->number = old;
  assign(slot, copy);
  return retired;
}

// Twice, since a pin may have read the era long before it was counted.
void wait_for_pins() {
  for (int turn = 0; turn < 2; ++turn) {
    for (const std::atomic<unsigned>& earlier = pins[era++ % 2]; earlier != 0;) nap();
  }
}

}  // namespace

NumberPin::NumberPin() : era_(era % 2) { ++pins[era_]; }
NumberPin::~NumberPin() { --pins[era_]; }

Descriptor::Number::Number(const Descriptor& descriptor, bool checked)
    : value_(descriptor.valid() ? all_slots[descriptor.slot_].number.load() : -1) {
  if (!checked || !descriptor.valid() || is_intact(all_slots[descriptor.slot_], value_)) return;
  die("the program has closed or replaced one of memx's file descriptors, by a raw system call or "
      "with MEMX_GUARD=off, so managed memory cannot be served. Use the C library's close, "
      "closefrom, close_range and dup2, which leave them alone");
}

Descriptor Descriptor::open(const char* path, int flags, mode_t mode) {
  return from([&] { return ::open(path, flags | O_CLOEXEC, mode); });
}

Descriptor::Descriptor(int fd) : Descriptor(from([fd] { return fd; })) {}

Descriptor Descriptor::adopt(const std::function<long()>& create) {
  const ReentrantLock::Hold hold(changing);
  const Opening in_progress;
  int fd = static_cast<int>(create());
  if (fd < 0) return {};
  if (const int copy = fd < kFirstChoice ? duplicate(fd) : -1; copy >= 0) {
    close_number(std::exchange(fd, copy));
  }
  Slot* slot = free_slot();
  if (slot == nullptr || fd <= STDERR_FILENO) {
    close_number(fd);
    errno = EMFILE;
    return {};
  }
  slot->marked = control(fd, F_SETSIG, kMark) == 0;
  assign(*slot, fd);
  Descriptor descriptor;
  descriptor.slot_ = slot - all_slots.data();
  return descriptor;
}

void Descriptor::drop_mark() {
  if (valid()) all_slots[slot_].marked = false;
}

Descriptor::~Descriptor() {
  if (!valid()) return;
  const ReentrantLock::Hold hold(changing);
  Slot& slot = all_slots[slot_];
  if (is_intact(slot, slot.number)) close_number(slot.number);
  slot.number = Slot::kFree;
}

bool may_own_number(int fd) {
  // The search can miss a number that goes from one slot to another.
  const uint64_t before = retirements;
  return opening || (fd > 0 && slot_with(fd) != nullptr) || retirements != before;
}

bool owns_number(int fd) {
  const ReentrantLock::Hold hold(changing);
  Slot* slot = fd > 0 ? slot_with(fd) : nullptr;
  if (slot == nullptr) return false;
  if (!is_intact(*slot, fd)) slot->number = Slot::kLost;
  return slot->number == fd;
}

int close_others(unsigned first, unsigned last,
                 const std::function<int(unsigned, unsigned)>& close) {
  const ReentrantLock::Hold hold(changing);
  for (uint64_t from = first; from <= last;) {
    uint64_t end = uint64_t{last} + 1;
    for (const Slot& slot : slots()) {
      const int number = slot.number;
      const auto place = static_cast<uint64_t>(number);
      if (number > 0 && place >= from && place < end && is_intact(slot, number)) end = place;
    }
    if (end > from && close(static_cast<unsigned>(from), static_cast<unsigned>(end - 1)) != 0) {
      return -1;
    }
    from = end + 1;
  }
  return 0;
}

int vacate_number(int fd, const std::function<int()>& replace) {
  {
    const ReentrantLock::Hold hold(changing);
    if (!owns_number(fd)) return replace();
  }
  const ReentrantLock::Hold one_at_a_time(moving);
  // The wait is without `changing`, which a thread that has a pin may need.
  for (Slot* retired = nullptr;; wait_for_pins()) {
    const ReentrantLock::Hold hold(changing);
    if (!owns_number(fd)) return replace();
    if (Slot* slot = slot_with(fd); slot != retired) {
      retired = retire(*slot);
      if (retired == nullptr) return -1;
      continue;
    }
    retired->number = Slot::kFree;
    const int result = replace();
    if (const int error = errno; result < 0) {
      close_number(fd);
      errno = error;
    }
    return result;
  }
}

}  // namespace memx::sys
