#include "uffd/keeper.h"

#include "core/host/pressure.h"
#include "core/sys/segv.h"
#include "core/sys/thread.h"
#include "uffd/eviction.h"
#include "uffd/frame_moves.h"
#include "uffd/machinery.h"

namespace memx {

Status Keeper::start() {
  MEMX_ASSIGN(poller_, sys::Poller::create());
  MEMX_ASSIGN(thread_, sys::start_thread("memx-keeper", [this] { run(); }));
  return {};
}

void Keeper::stop() {
  if (!thread_.joinable()) return;
  {
    const Lock lock(machinery_.mutex);
    stopping_ = true;
    wake_by(Time::min());
  }
  thread_.join();
}

void Keeper::pause(Lock& lock) {
  if (!thread_.joinable()) return;
  pausing_ = true;
  wake_by(Time::min());
  machinery_.changed.wait(lock, [&] { return paused_; });
}

void Keeper::resume() {
  pausing_ = false;
  machinery_.changed.notify_all();
}

void Keeper::forget_thread() {
  std::construct_at(&thread_);
  poller_.reset();
  pressure_ = {};
  pausing_ = paused_ = false;
}

void Keeper::wake_by(Time time) {
  if (time >= wakes_at_) return;
  wakes_at_ = Time::min();
  poller_->ring();
}

void Keeper::add_prefetch(std::shared_ptr<Fetch> fetch) {
  prefetches_.push_back(std::move(fetch));
  wake_by(Time::min());
}

void Keeper::add_seal(std::shared_ptr<Region> region, PageRange pages) {
  seals_.push_back({std::move(region), pages});
  wake_by(Time::min());
}

size_t Keeper::pending_seals(const Region& region) const {
  return std::count_if(seals_.begin(), seals_.end(),
                       [&](const Seal& seal) { return seal.region.get() == &region; });
}

void Keeper::run() {
  MustFinish::unless_out_of_memory([&] {
    pressure_ = open_pressure_watch();
    // Without it a shortage is still noticed within a second.
    if (pressure_.valid()) (void)poller_->watch(pressure_, sys::Poller::Event::kUrgent);
  });
  bool stalling = false;
  Lock lock(machinery_.mutex);
  while (!stopping_) {
    if (pausing_) {
      paused_ = true;
      machinery_.changed.notify_all();
      machinery_.changed.wait(lock, [&] { return !pausing_; });
      paused_ = false;
    }
    if (stalling || Clock::now() >= next_second_) each_second(lock, std::exchange(stalling, false));
    machinery_.faults.memory_may_be_free();
    bool worked = prefetch(lock);
    worked |= seal(lock);
    worked |= machinery_.refusals.step(lock);
    worked |= machinery_.sweep.step(lock);
    worked |= tidy_pool(lock);
    worked |= machinery_.map_relief.run(lock);
    // Last, so that the mutex is held from its finding nothing until wakes_at_ is set.
    worked |= machinery_.reclaimer.relieve(lock);
    if (worked || stopping_ || pausing_) continue;

    wakes_at_ = next_wake();
    const auto timeout = wakes_at_ == Time::max()
                             ? sys::Poller::kForEver
                             : std::chrono::ceil<std::chrono::milliseconds>(
                                   std::max(wakes_at_ - Clock::now(), Clock::duration::zero()));
    {
      const Unlocked unlocked(lock);
      stalling = poller_->wait(timeout);
    }
    wakes_at_ = Time::min();
  }
}

Time Keeper::next_wake() const {
  if (machinery_.faults.has_queue() || !prefetches_.empty() || !seals_.empty()) {
    return Clock::now() + kRetryDelay;
  }
  const bool has_memory =
      !machinery_.regions.empty() || machinery_.budget.used(Budget::Use::kBuffers) > 0;
  return std::min({machinery_.sweep.next_due(), machinery_.refusals.next_due(),
                   has_memory ? next_second_ : Time::max()});
}

bool Keeper::prefetch(Lock& lock) {
  if (prefetches_.empty()) return false;
  const std::shared_ptr<Fetch> fetch = prefetches_.front();
  if (!fetch->advance(lock)) return false;
  prefetches_.pop_front();
  return true;
}

bool Keeper::seal(Lock& lock) {
  if (seals_.empty()) return false;
  const auto [region, pages] = seals_.front();
  const uint64_t index = pages.first / kPagesPerFrame;
  Frame* frame = region->closed ? nullptr : region->find_frame(index);
  const PageMask here = PageMask::of(pages, index);
  if (frame != nullptr && (frame->sealing & here).any()) {
    if (frame->busy) return false;
    if (frame->parked != nullptr) {
      unpark(machinery_, lock, *frame);
      return true;
    }
    const PageMask sealed = (frame->sealing & here & frame->present) - frame->held;
    frame->sealing -= here;
    evict(machinery_, lock, *frame, {.pages = sealed, .only_if_smaller = true});
  }
  seals_.front().pages = {pages.first + here.count(), pages.count - here.count()};
  if (seals_.front().pages.count == 0 || region->closed) {
    seals_.pop_front();
    machinery_.changed.notify_all();
  }
  return true;
}

bool Keeper::tidy_pool(Lock& lock) {
  Pool& pool = machinery_.pool;
  const uint64_t dead = pool.dead_bytes();
  stuck_dead_bytes_ = std::min(stuck_dead_bytes_, dead);
  const uint64_t size = machinery_.budget.used(Budget::Use::kPool);
  if (dead < stuck_dead_bytes_ + 2 * kFrameSize || dead < size / 4) return false;
  {
    const Unlocked unlocked(lock);
    if (pool.compact(75, 4) == 0) stuck_dead_bytes_ = dead;
  }
  machinery_.reclaimer.limit_spares(lock);
  return true;
}

void Keeper::each_second(Lock& lock, bool stalling) {
  next_second_ = Clock::now() + std::chrono::seconds(1);
  const uint64_t faults = machinery_.counters.faults;
  const uint64_t reads = machinery_.disk_read_bytes;
  bool quiet = std::exchange(faults_a_second_ago_, faults) == faults;
  quiet &= std::exchange(reads_a_second_ago_, reads) == reads;

  const Unlocked unlocked(lock);
  machinery_.governor.refresh(stalling);
  machinery_.spill.release_dead_space();
  sys::restore_fault_handler();
  if (quiet) {
    machinery_.slots.trim(0);
    machinery_.buffers.trim();
  }
}

}  // namespace memx
