#include "core/sys/reentrant_lock.h"

#include "core/sys/futex.h"
#include "core/sys/thread.h"

namespace memx::sys {

ReentrantLock::Hold::Hold(ReentrantLock& lock) {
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
}

}  // namespace memx::sys
