#include "core/sys/reentrant_lock.h"

#include "core/sys/futex.h"
#include "core/sys/thread.h"

namespace memx::sys {

ReentrantLock::Hold::Hold(ReentrantLock& lock) : blocked_before_(block_asynchronous_signals()) {
  const auto process = static_cast<uint64_t>(process_id());
  const uint64_t self = process << 32 | static_cast<uint64_t>(thread_id());
  for (uint64_t holder = lock.holder_; holder != self; holder = lock.holder_) {
    if (holder >> 32 == process) {
      nap();
    } else if (lock.holder_.compare_exchange_strong(holder, self)) {
      taken_ = &lock;
    }
  }
}

ReentrantLock::Hold::~Hold() {
  if (taken_ != nullptr) taken_->holder_ = 0;
  ::pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
}

}  // namespace memx::sys
