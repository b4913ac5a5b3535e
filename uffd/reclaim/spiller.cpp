#include "uffd/reclaim/spiller.h"

#include "uffd/table/readers.h"

namespace memx {

void Spiller::request() {
  requested_ = !writing_;
  alarm_.wake_now();
}

bool Spiller::write(Lock& lock) {
  // Several writes at once keep the disk busy; too many would empty a small pool.
  const size_t segments = std::clamp<size_t>(pool_.spillable_segments() / 2, 1, 4);
  requested_ = false;
  writing_ = true;
  Result<size_t> written = size_t{0};
  {
    const Unlocked unlocked(lock);
    written = spill_.write_oldest(segments);
    // Without the disk, even small gaps in the pool are worth the copying.
    if (!written.ok()) pool_.compact(95, SIZE_MAX);
  }
  writing_ = false;
  failure_ = written.status();
  if (!written.ok()) retry_at_ = clock_.now() + std::chrono::seconds(1);
  // All that is left is leased, perhaps by a thread that now waits for memory.
  if (written.ok() && *written == 0) retry_at_ = clock_.now() + 5 * Readers::kGrace;
  lock.memory_may_be_free();
  return written.ok() && *written > 0;
}

void Spiller::forget_failure() {
  failure_ = {};
  retry_at_ = {};
}

}  // namespace memx
