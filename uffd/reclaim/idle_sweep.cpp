#include "uffd/reclaim/idle_sweep.h"

#include "uffd/transfer/protected_read.h"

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

PageMask sweepable(const Frame& frame) MEMX_LOCKED { return frame.evictable() - frame.pinned(); }

}  // namespace

PageMask IdleSweep::excused(const Frame& frame, Time now) {
  return (now < frame.sweep.bounced_until_ ? frame.sweep.bounced_ : PageMask()) |
         (now < frame.prefetched_until() ? frame.prefetched() : PageMask());
}

void IdleSweep::schedule(Frame& frame, Time due) {
  due_.erase({frame.sweep.due_, &frame});
  frame.sweep.due_ = due;
  if (due == Time::max()) return;
  due_.insert({due, &frame});
  alarm_.wake_by(due);
}

void IdleSweep::notice(Frame& frame) {
  const Time due = clock_.now() + kIdleAge;
  if (due < frame.sweep.due_) schedule(frame, due);
}

void IdleSweep::loaded(Frame& frame, PageMask demanded) {
  SweepNotes& notes = frame.sweep;
  const Time now = clock_.now();
  if (now - notes.compressed_at_ >= kStraightBack) {
    notes.bounced_ -= demanded;
    if (notes.bounced_.none()) notes.bounces_ = 0;
  } else if (demanded.any()) {
    if (now >= notes.bounced_until_) {
      const bool repeated = (notes.bounced_ & demanded).any();
      notes.bounces_ = static_cast<uint8_t>(
          repeated ? std::min<size_t>(notes.bounces_ + 1, kBackoff.size() - 1) : 0);
      notes.bounced_until_ = now + kBackoff[notes.bounces_];
    }
    notes.bounced_ |= demanded;
  }
  notice(frame);
}

void IdleSweep::erased(Frame& frame, PageMask pages) {
  frame.sweep.bounced_ -= pages;
  if (frame.present().none()) schedule(frame, Time::max());
}

void IdleSweep::unwatch(Lock& lock, Frame& frame, std::optional<Time> faulted_at) {
  table_.claim(frame, faulted_at);
  {
    const PageMask present = frame.present();
    const Unlocked unlocked(lock);
    moves_.write_protect(frame, present, false);
  }
  frame.unwatch();
  if (frame.region.kind().swept()) {
    frame.sweep.written_ = true;
    const milliseconds delay = kWatchDelay * static_cast<int64_t>(due_.size());
    schedule(frame, clock_.now() + std::max(delay, kIdleAge));
  }
  table_.release(lock, frame);
}

PageMask IdleSweep::watch(Lock& lock, Frame& frame, PageMask pages) {
  const Time now = clock_.now();
  const bool stamp =
      std::exchange(frame.sweep.written_, false) &&
      now - frame.sweep.stamped_at_ >= kStampDelay * static_cast<int64_t>(due_.size());
  table_.claim(frame);
  PerPage<uint64_t>* stamps = stamp ? &frame.open_stamps() : nullptr;
  const PageMask stamped = frame.stamped();
  PageMask unchanged;
  {
    const Unlocked unlocked(lock);
    moves_.write_protect(frame, pages, true);
    for (const size_t page : stamp ? pages : PageMask()) {
      const Bytes bytes = frame.bytes().subspan(page * kPageSize, kPageSize);
      const uint64_t sum = protected_read([&] { return stamper_.stamp(bytes); });
      if (std::exchange((*stamps)[page], sum) == sum && stamped.has(page)) {
        unchanged |= PageMask::only(page);
      }
    }
  }
  frame.watch(pages);
  if (stamp) {
    accounts_.drop_blobs(frame, pages - unchanged);
    frame.stamp(pages);
    frame.sweep.stamped_at_ = now;
  }
  table_.release(lock, frame);
  return unchanged;
}

bool IdleSweep::step(Lock& lock) {
  const Time now = clock_.now();
  if (next_due() > now) return false;
  Frame& frame = *due_.begin()->second;
  const std::shared_ptr<Region> region = table_.region_at(frame.address);
  schedule(frame, Time::max());

  PageMask idle;
  if (frame.parked()) {
    // Read ahead for a scan that has stopped.
    if (now - frame.loaded_at() >= kStraightBack) idle = frame.present();
  } else if (!frame.busy()) {
    const PageMask eligible = sweepable(frame) - excused(frame, now);
    idle = eligible & frame.watched();
    if (const PageMask fresh = eligible - frame.watched(); fresh.any()) {
      const PageMask unchanged = watch(lock, frame, fresh);
      // A write meanwhile has lifted the protection, and spoils only what that alone had shown.
      idle = unchanged | (idle & frame.watched());
    }
    idle -= frame.stubborn();
  }
  if (region->closed) return true;
  idle &= sweepable(frame);
  // A try that is refused again would prolong the bar, which other frames share.
  if (!frame.busy() && clock_.now() >= frame.retry_at() &&
      (frame.parked() ? idle.full() : idle.any())) {
    if (!frame.parked()) frame.sweep.compressed_at_ = clock_.now();
    recycler_.evict(lock, frame, {.pages = idle, .only_if_smaller = true});
  }
  if (!region->closed) schedule_next_look(frame);
  return true;
}

void IdleSweep::schedule_next_look(Frame& frame) {
  const Time now = clock_.now();
  const PageMask open = sweepable(frame) - (frame.stubborn() & frame.watched());
  // unwatch() has chosen a time already.
  if (frame.sweep.written_ && frame.sweep.due_ != Time::max()) return;
  if (frame.busy() || (open - excused(frame, now)).any()) return notice(frame);
  if (open.none()) return;
  Time due = frame.sweep.due_;
  for (const Time end : {frame.sweep.bounced_until_, frame.prefetched_until()}) {
    if (end > now) due = std::min(due, end);
  }
  schedule(frame, due);
}

void IdleSweep::audit() const {
  size_t scheduled = 0;
  table_.for_each_frame([&](Frame& frame) MEMX_LOCKED {
    if (frame.sweep.due_ == Time::max()) return;
    MEMX_CHECK(due_.contains({frame.sweep.due_, &frame}));
    ++scheduled;
  });
  MEMX_CHECK(scheduled == due_.size());
}

}  // namespace memx
