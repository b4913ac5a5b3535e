// userfaultfd, with the retries that the kernel asks for.
#pragma once

#include <sys/types.h>

#include "core/status.h"
#include "core/sys/descriptor.h"
#include "core/units.h"

namespace memx::sys {

/// A thread that waits for a page. May be stale or repeated.
struct Fault {
  std::byte* address;
  pid_t thread;
  /// The page is there, and the thread tried to write to it.
  bool write_protected;
  /// The page is a file's and in memory, but not mapped.
  bool minor = false;
};

/// Thread-safe. Only wake(), poison() and refuse() wake anyone.
class Userfault {
 public:
  /// How the descriptor was got. All but the last trap the kernel's own accesses too.
  enum class Access : uint8_t { kFull, kDevice, kUserModeOnly };

  /// With the first kind of access that the process is allowed.
  static Result<Userfault> open();

  const Descriptor& descriptor() const { return descriptor_; }
  Access access() const { return access_; }
  bool can_move() const;
  /// Whether watch() and trap_minor() take mappings of a memfd, as from Linux 5.19.
  bool can_watch_files() const;

  /// Makes a range write-protectable and a destination for move(), and perhaps traps missing pages.
  Status watch(MutableBytes range, bool trap_missing) const;
  /// In place of that, for a mapping of a memfd: traps touches of what is not mapped. A write to a
  /// huge page of a private mapping is one, since the kernel unmaps the page before it copies.
  Status trap_minor(MutableBytes range) const;
  /// Undoes either, and wakes the threads that wait there.
  void ignore(MutableBytes range) const;
  /// Returns how many it read; fewer than would fit means that none is left.
  size_t read_faults(std::span<Fault> faults) const;

  /// Fills missing pages. Waits out a lack of memory for some seconds, and then ends the process.
  void copy(std::byte* to, Bytes from, bool write_protect) const;
  /// Returns the bytes moved before the first page that is pinned for DMA, shared or missing.
  size_t move(std::byte* to, MutableBytes from) const;
  void write_protect(MutableBytes range, bool on) const;
  void wake(MutableBytes range) const;
  /// Gives `thread` SIGBUS, and where the kernel can, all who touch the missing range later.
  /// Returns whether it can.
  bool poison(MutableBytes range, pid_t thread) const;
  /// Gives `thread` SIGBUS, and leaves the missing range as it was.
  void refuse(MutableBytes range, pid_t thread) const;

  /// In a forked child, whose copy of the descriptor still acts on the parent. Not thread-safe.
  Status reopen();

 private:
  Userfault(Descriptor descriptor, Access access, uint64_t offered);
  Status register_range(MutableBytes range, uint64_t mode) const;
  /// An ioctl. False, with errno, if it fails.
  bool ask(unsigned long request, void* argument) const;

  Descriptor descriptor_;
  Access access_;
  /// The kernel's features.
  uint64_t offered_;
};

}  // namespace memx::sys
