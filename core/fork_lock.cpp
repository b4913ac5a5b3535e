#include "core/fork_lock.h"

#include "core/sys/futex.h"

namespace memx {
namespace {

constexpr uint32_t kClosed = 1U << 31;
/// The number of threads inside, and kClosed. Not a shared mutex: that could starve fork(), and
/// its record of waiters would be wrong in a child.
constinit std::atomic<uint32_t> gate = 0;
constinit thread_local uint32_t depth = 0;

void leave() {
  if (--gate == kClosed) sys::wake_sleepers(gate);
}

}  // namespace

NoFork::NoFork() {
  if (depth++ > 0) return;
  for (uint32_t seen = gate;;) {
    if ((seen & kClosed) != 0) {
      sys::sleep_while_equal(gate, seen);
      seen = gate;
    } else if (gate.compare_exchange_weak(seen, seen + 1)) {
      return;
    }
  }
}

NoFork::NoFork(const Loan&) {
  if (depth++ == 0) ++gate;
}

NoFork::~NoFork() {
  if (--depth == 0) leave();
}

NoFork::Loan::Loan() { ++gate; }
NoFork::Loan::~Loan() { leave(); }

// The forking thread counts as inside meanwhile, so that the hooks may use what needs a NoFork.
void NoFork::close() {
  if (depth++ > 0) --gate;
  for (uint32_t seen = gate |= kClosed; seen != kClosed; seen = gate) {
    sys::sleep_while_equal(gate, seen);
  }
}

void NoFork::reopen() {
  gate = --depth > 0 ? 1 : 0;
  sys::wake_sleepers(gate);
}

}  // namespace memx
