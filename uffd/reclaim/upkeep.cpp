#include "uffd/reclaim/upkeep.h"

#include "core/sys/segv.h"
#include "uffd/policy/index_share.h"

namespace memx {

bool Upkeep::tidy_pool(Lock& lock) {
  if (recycler_.return_chunks(lock)) return true;
  const uint64_t dead = pool_.dead_bytes();
  stuck_dead_bytes_ = std::min(stuck_dead_bytes_, dead);
  const uint64_t size = accounts_.owned_pool_bytes();
  if (dead < stuck_dead_bytes_ + 2 * kFrameSize || dead < size / 4) return false;
  size_t freed = 0;
  {
    const Unlocked unlocked(lock);
    freed = pool_.compact(75, 4);
  }
  if (freed == 0) stuck_dead_bytes_ = dead;
  recycler_.limit_spares(lock);
  return true;
}

void Upkeep::each_second(Lock& lock, bool stalling) {
  const Time now = clock_.now();
  if (!stalling && now < next_second_) return;
  next_second_ = now + std::chrono::seconds(1);
  const uint64_t faults = counters_.faults;
  const uint64_t reads = disk_.bytes_read();
  bool quiet = std::exchange(faults_a_second_ago_, faults) == faults;
  quiet &= std::exchange(reads_a_second_ago_, reads) == reads;
  fit_indexes(lock);
  drop_duplicates(lock);
  while (quiet && deliveries_.drop_any()) {
  }

  const Unlocked unlocked(lock);
  governor_.refresh(stalling);
  spill_.release_dead_space();
  recycler_.tidy_commons();
  sys::restore_fault_handler();
  if (quiet) recycler_.free_spares();
}

void Upkeep::drop_duplicates(Lock& lock) {
  std::vector<std::shared_ptr<Region>> models;
  for (const auto& [start, region] : table_.regions()) {
    if (region->shared && region->shared->has_company()) models.push_back(region);
  }
  // The keeper has other work, and goes on with this in a second.
  const Time end = clock_.now() + std::chrono::milliseconds(200);
  for (const auto& model : models) {
    model->for_each_frame(model->all_pages(), [&](Frame& frame, PageMask) MEMX_LOCKED {
      const Time now = clock_.now();
      if (frame.kept() && now < end && now >= frame.retry_at() &&
          lender_.is_duplicate(lock, frame)) {
        recycler_.evict(lock, frame, {.pages = frame.evictable()});
      }
    });
  }
}

void Upkeep::fit_indexes(Lock& lock) {
  std::vector<std::shared_ptr<Region>> models;
  for (const auto& [start, region] : table_.regions()) {
    if (region->image() != nullptr) models.push_back(region);
  }
  if (models.empty()) return;
  {
    const Unlocked unlocked(lock);
    for (const auto& model : models) model->image()->limit_index(index_share(budget_.limit()));
  }
  for (const auto& model : models) {
    if (!model->closed) accounts_.recharge(*model);
  }
}

Time Upkeep::next_due() const {
  const bool has_memory = !table_.regions().empty() || budget_.used(Budget::Use::kBuffers) > 0;
  return has_memory ? next_second_ : Time::max();
}

}  // namespace memx
