// How the pager learns of faults and changes what is mapped.
#pragma once

#include <memory>

#include "core/host/settings.h"
#include "core/sys/memory.h"
#include "core/sys/userfault.h"
#include "uffd/backend/map_count.h"

namespace memx {

using sys::Fault;

/// Thread-safe. Only wake(), poison() and refuse() let a waiting thread go on.
class FaultBackend {
 public:
  /// kAuto takes userfaultfd where that works and writable mappings are free, and signals
  /// elsewhere.
  static Result<std::unique_ptr<FaultBackend>> create(Settings::Faults choice);
  virtual ~FaultBackend() = default;

  virtual const char* name() const = 0;
  /// Whether pages can be moved at all.
  virtual bool moves() const = 0;
  /// Whether a system call that meets a missing page waits for it, and does not get EFAULT.
  virtual bool serves_the_kernel() const = 0;
  /// Null unless runs_are_mappings().
  virtual MapCount* mappings() = 0;
  /// As with signals: every run of pages is a mapping of the kernel's, and those are limited.
  bool runs_are_mappings() { return mappings() != nullptr; }
  /// Whether loads should be whole frames, and those that stay should merge with their neighbours.
  bool crowded() { return runs_are_mappings() && mappings()->crowded(); }
  /// If not, only a frame that was moved in whole can be moved out.
  bool moves_single_pages() { return moves() && !runs_are_mappings(); }
  /// Whether Fault::write_protected can be believed.
  bool tells_writes() { return !runs_are_mappings(); }

  /// Becomes readable when faults arrive.
  virtual const sys::Descriptor& descriptor() const = 0;
  /// Takes up to 16. Returns fewer than would fit when none is left.
  virtual size_t read_faults(std::span<Fault> faults) = 0;

  /// Traps touches of missing pages in a fresh, inaccessible mapping, until retire().
  virtual Status serve(MutableBytes region) = 0;
  virtual void retire(MutableBytes region) = 0;
  /// Prepares a fresh mapping, which must outlive all use of the back end, for moves.
  virtual Status stage(MutableBytes slots) = 0;

  /// Fills missing pages.
  virtual void copy(std::byte* to, Bytes from, bool write_protect) = 0;
  /// Hand pages over from or to a slot without copying, writable. Each returns the bytes moved
  /// before one refused.
  virtual size_t move_in(std::byte* to, MutableBytes from) = 0;
  virtual size_t move_out(std::byte* to, MutableBytes from) = 0;
  /// For a frame that has had small pages and now has none. Returns whether a huge page that is
  /// moved there would stay whole.
  virtual bool free_page_table(MutableBytes /*frame*/) { return true; }
  /// Makes served pages missing.
  virtual void discard(MutableBytes range) = 0;
  /// For present pages.
  virtual void write_protect(MutableBytes range, bool on) = 0;
  virtual void wake(MutableBytes range) = 0;
  /// Gives `thread` SIGBUS. True if the missing range now does that to all until it is discarded.
  virtual bool poison(MutableBytes range, pid_t thread) = 0;
  /// Gives `thread` SIGBUS, and leaves the missing range as it was.
  virtual void refuse(MutableBytes range, pid_t thread) = 0;

  /// Whether a frame can be *lent*: be a mapping of a memfd, where a write is a fault.
  virtual bool lends() = 0;
  /// Puts that mapping, not yet accessible, at a frame that has no pages. False if it cannot.
  virtual bool lend(MutableBytes frame, sys::Mapping file) = 0;
  /// For a lent frame, after a Fault::minor that is no write.
  virtual void watch_lent(MutableBytes /*frame*/) {}
  /// For a lent frame in a forked child, which need not map it before it is used.
  virtual Status inherit_lent(MutableBytes frame) = 0;
  /// Replaces a lent frame by a private copy, which no thread can tell. Returns whether that is the
  /// page of `slot`, which may be null.
  virtual bool take_back(MutableBytes frame, std::byte* slot, bool writable) = 0;

  // Nothing else may run meanwhile. If tells_writes(), a child has no write protection.
  virtual Status before_fork() = 0;
  virtual void after_fork_in_parent() = 0;
  virtual Status after_fork_in_child() = 0;
  /// In a child, until resume(): sleeps until a thread has faulted.
  virtual void await_fault() = 0;
  /// Makes it ready for use in a child.
  virtual Status resume() = 0;
  /// In a child that cannot resume: wakes the threads that wait.
  virtual void abandon() = 0;
};

}  // namespace memx
