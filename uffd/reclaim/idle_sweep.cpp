#include "uffd/reclaim/idle_sweep.h"

#include "core/checksum.h"
#include "uffd/transfer/eviction.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kIdleAge{250};
constexpr milliseconds kStraightBack{2000};
constexpr std::array<milliseconds, 8> kBackoff{
    milliseconds{250},  milliseconds{500},    milliseconds{1000},    milliseconds{2000},
    milliseconds{8000}, milliseconds{32'000}, milliseconds{128'000}, milliseconds{512'000}};

// For each frame in the sweep. They hold the cost of hot memory, however much there is, under
// about 1% of a core: a fault for each frame and round, and a checksum of each frame.
constexpr milliseconds kWatchDelay{4};
constexpr milliseconds kStampDelay{25};

PageMask sweepable(const Frame& frame) { return frame.present - frame.pinned - frame.held; }

PageMask excused(const Frame& frame, Time now) {
  return (now < frame.sweep.bounced_until ? frame.bounced : PageMask()) |
         (now < frame.sweep.prefetched_until ? frame.prefetched : PageMask());
}

}  // namespace

void IdleSweep::schedule(Frame& frame, Time due) {
  due_.erase({frame.sweep.due, &frame});
  frame.sweep.due = due;
  if (due == Time::max()) return;
  due_.insert({due, &frame});
  machinery_.keeper.wake_by(due);
}

void IdleSweep::notice(Frame& frame) {
  const Time due = Clock::now() + kIdleAge;
  if (due < frame.sweep.due) schedule(frame, due);
}

void IdleSweep::loaded(Frame& frame, PageMask demanded) {
  Frame::Sweep& sweep = frame.sweep;
  const Time now = Clock::now();
  if (now - sweep.compressed_at >= kStraightBack) {
    frame.bounced -= demanded;
    if (frame.bounced.none()) sweep.bounces = 0;
  } else if (demanded.any()) {
    if (now >= sweep.bounced_until) {
      const bool repeated = (frame.bounced & demanded).any();
      sweep.bounces = static_cast<uint8_t>(
          repeated ? std::min<size_t>(sweep.bounces + 1, kBackoff.size() - 1) : 0);
      sweep.bounced_until = now + kBackoff[sweep.bounces];
    }
    frame.bounced |= demanded;
  }
  notice(frame);
}

void IdleSweep::written(Frame& frame) {
  if (!frame.region.is_heap()) return;
  frame.sweep.written = true;
  const milliseconds delay = kWatchDelay * static_cast<int64_t>(due_.size());
  schedule(frame, Clock::now() + std::max(delay, kIdleAge));
}

PageMask IdleSweep::watch(Lock& lock, Frame& frame, PageMask pages) {
  const Time now = Clock::now();
  const bool stamp =
      std::exchange(frame.sweep.written, false) &&
      now - frame.sweep.stamped_at >= kStampDelay * static_cast<int64_t>(due_.size());
  machinery_.claim(frame);
  if (stamp && !frame.stamps) frame.stamps = std::make_unique<PerPage<uint64_t>>();
  const PageMask stamped = frame.stamped;
  PageMask unchanged;
  {
    const Unlocked unlocked(lock);
    pages.for_each_run(frame.address,
                       [&](MutableBytes run) { machinery_.backend->write_protect(run, true); });
    for (const size_t page : stamp ? pages : PageMask()) {
      const uint64_t sum =
          checksum(frame.bytes().subspan(page * kPageSize, kPageSize), machinery_.stamp_seed);
      if (std::exchange((*frame.stamps)[page], sum) == sum && stamped.has(page)) {
        unchanged |= PageMask::only(page);
      }
    }
  }
  frame.watched |= pages;
  if (stamp) {
    machinery_.residency.drop_blobs(frame, pages - unchanged);
    frame.stamped |= pages;
    frame.sweep.stamped_at = now;
  }
  machinery_.release(lock, frame);
  return unchanged;
}

bool IdleSweep::step(Lock& lock) {
  const Time now = Clock::now();
  if (next_due() > now) return false;
  Frame& frame = *due_.begin()->second;
  const std::shared_ptr<Region> region = machinery_.region_at(frame.address);
  cancel(frame);

  PageMask idle;
  if (frame.parked != nullptr) {
    // Read ahead for a scan that has stopped.
    if (now - frame.loaded_at >= kStraightBack) idle = frame.present;
  } else if (!frame.busy) {
    const PageMask eligible = sweepable(frame) - excused(frame, now);
    idle = eligible & frame.watched;
    if (const PageMask fresh = eligible - frame.watched; fresh.any()) {
      const PageMask unchanged = watch(lock, frame, fresh);
      // A write meanwhile has lifted the protection, and spoils only what that alone had shown.
      idle = unchanged | (idle & frame.watched);
    }
    idle -= frame.stubborn;
  }
  if (region->closed) return true;
  idle &= sweepable(frame);
  if (!frame.busy && (frame.parked == nullptr ? idle.any() : idle.full())) {
    if (frame.parked == nullptr) frame.sweep.compressed_at = Clock::now();
    evict(machinery_, lock, frame, {.pages = idle, .only_if_smaller = true});
  }
  if (!region->closed) schedule_next_look(frame);
  return true;
}

void IdleSweep::schedule_next_look(Frame& frame) {
  const Time now = Clock::now();
  const PageMask open = sweepable(frame) - (frame.stubborn & frame.watched);
  // written() has chosen a time already.
  if (frame.sweep.written && frame.sweep.due != Time::max()) return;
  if (frame.busy || (open - excused(frame, now)).any()) return notice(frame);
  if (open.none()) return;
  Time due = frame.sweep.due;
  for (const Time end : {frame.sweep.bounced_until, frame.sweep.prefetched_until}) {
    if (end > now) due = std::min(due, end);
  }
  schedule(frame, due);
}

}  // namespace memx
