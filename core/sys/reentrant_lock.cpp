#include "core/sys/reentrant_lock.h"

#include "core/sys/futex.h"
#include "core/sys/thread.h"

namespace memx::sys {

bool ReentrantLock::take() {
  const auto process = static_cast<uint64_t>(process_id());
  const uint64_t self = process << 32 | static_cast<uint64_t>(thread_id());
  for (uint64_t holder = holder_; holder != self; holder = holder_) {
    if (holder >> 32 == process) {
      nap();
    } else if (holder_.compare_exchange_strong(holder, self)) {
      return true;
    }
  }
  return false;
}

ReentrantLock::Hold::Hold(ReentrantLock& lock) : blocked_before_(block_asynchronous_signals()) {
  if (lock.take()) taken_ = &lock;
}

ReentrantLock::Hold::~Hold() {
  if (taken_ != nullptr) taken_->holder_ = 0;
  ::pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
}

}  // namespace memx::sys
