// How the pager learns of faults and changes what is mapped.
#pragma once

#include <memory>

#include "core/host/settings.h"
#include "core/sys/userfault.h"

namespace memx {

using sys::Fault;

/// Thread-safe. Only wake() and poison() let a waiting thread go on.
class FaultBackend {
 public:
  static Result<std::unique_ptr<FaultBackend>> create(Settings::Faults choice);
  virtual ~FaultBackend() = default;

  virtual const char* name() const = 0;
  /// Whether move() ever succeeds.
  virtual bool moves() const = 0;

  /// Becomes readable when faults arrive.
  virtual int descriptor() const = 0;
  /// Takes up to 16. Returns fewer than would fit when none is left.
  virtual size_t read_faults(std::span<Fault> faults) = 0;

  /// Traps touches of missing pages in a fresh, inaccessible mapping, and opens it.
  virtual Status serve(MutableBytes region) = 0;
  /// Prepares a fresh mapping to have pages moved in and out.
  virtual Status stage(MutableBytes slots) = 0;

  /// Fills missing pages.
  virtual void copy(std::byte* to, Bytes from, bool write_protect) = 0;
  /// Hands pages over without copying, writable. Returns the bytes moved before one refused.
  virtual size_t move(std::byte* to, MutableBytes from) = 0;
  virtual void write_protect(MutableBytes range, bool on) = 0;
  virtual void wake(MutableBytes range) = 0;
  /// Gives `thread` SIGBUS. True if the missing range now does that to all until it is discarded.
  virtual bool poison(MutableBytes range, pid_t thread) = 0;
};

}  // namespace memx
