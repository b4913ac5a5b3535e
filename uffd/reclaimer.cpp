#include "uffd/reclaimer.h"

#include "core/log.h"
#include "uffd/eviction.h"
#include "uffd/frame_moves.h"
#include "uffd/machinery.h"

namespace memx {

using Victim = Residency::Victim;

uint64_t Reclaimer::cost_of(const Need& need) const {
  return need.resident_bytes + machinery_.buffers.cost_of(need.buffer_size);
}

// Spare frames serve as the reserve, so that those who draw on it find a page that is ready.
uint64_t Reclaimer::commitment(const Need& need) const {
  const uint64_t spare = machinery_.slots.spare_count() * kFrameSize;
  return left_after(machinery_.budget.used(), spare) + cost_of(need) + machinery_.reserve();
}

bool Reclaimer::is_uncommitted(const Need& need) const {
  return commitment(need) <= machinery_.budget.limit();
}

bool Reclaimer::recycles(const Need& need) const {
  return need.frame_on && machinery_.slots.has_spare(*need.frame_on);
}

bool Reclaimer::fits(const Need& need) const {
  return is_uncommitted(need) &&
         machinery_.budget.used() + cost_of(need) - (recycles(need) ? kFrameSize : 0) <=
             machinery_.budget.limit();
}

Residency::Moment Reclaimer::moment() const {
  const Time now = Clock::now();
  const bool retry = now >= spill_retry_at_;
  return {now, retry || spill_failure_.ok(), retry, machinery_.slots.out_of_segments()};
}

Room Reclaimer::make_room(Lock& lock, const Need& need, Urgency urgency) {
  if (machinery_.governor.due()) {
    const Unlocked unlocked(lock);
    machinery_.governor.refresh();
    return Room::kTryAgain;
  }
  if (machinery_.map_relief.run(lock)) return Room::kTryAgain;
  if (fits(need)) {
    refused_ = false;
    if (urgency == Urgency::kSpeculative && !recycles(need) &&
        machinery_.claims * kFrameSize > machinery_.governor.most_under_way()) {
      return Room::kNone;
    }
    if (machinery_.residency.owned_is_over_limit()) machinery_.keeper.wake_by(Time::min());
    if (urgency == Urgency::kDemand) starved_since_.reset();
    machinery_.governor.note_load(need.resident_bytes);
    return Room::kEnough;
  }
  const Room room = free_some(lock, need, urgency);
  if (room != Room::kNone || urgency != Urgency::kDemand || !is_hopeless()) return room;
  return borrow(need);
}

Room Reclaimer::borrow(const Need& need) {
  const Want want = refused_ && need.want == Want::kWritableCopy ? Want::kRescue : need.want;
  // The ceiling counts loads that are under way both as ours and as available.
  if (commitment(need) + machinery_.claims * kFrameSize > machinery_.governor.ceiling(want))
    return Room::kNoneToSpare;
  if (want == Want::kGrowth) refused_ = false;
  ++machinery_.counters.overdrafts;
  if (const Time now = Clock::now(); now >= next_warning_) {
    next_warning_ = now + std::chrono::minutes(1);
    log(LogLevel::kWarning,
        fmt::format("going over the budget of {}: {}", format_size(machinery_.budget.limit()),
                    why_nothing_leaves()));
  }
  return Room::kEnough;
}

std::string_view Reclaimer::why_nothing_leaves() const {
  if (!spill_failure_.ok()) return spill_failure_.message();
  return "all that is resident is held or in use by a device, or no addresses are left to store it";
}

Status Reclaimer::shortage() const {
  return fail(ENOMEM, "memx has {} under a budget of {}, and no more memory is to spare: {}",
              format_size(machinery_.budget.taken()), format_size(machinery_.budget.limit()),
              why_nothing_leaves());
}

Status Reclaimer::check_patience(std::optional<Time>& since) const {
  const Time now = Clock::now();
  if (!since) since = now;
  return now - *since < kPatience ? Status() : shortage();
}

bool Reclaimer::is_hopeless() {
  const Residency::Moment present = moment();
  if (!present.can_spill) return true;
  if (spill_wanted_ || spilling_) return false;
  // By then the waiting threads' grace has run out, and what they were using can go.
  if (!starved_since_) starved_since_ = present.now;
  return machinery_.claims == 0 && present.now - *starved_since_ > 3 * Readers::kGrace;
}

Room Reclaimer::free_some(Lock& lock, const Need& need, Urgency urgency) {
  if (const size_t spares = machinery_.slots.spare_count(); spares > 0 && is_uncommitted(need)) {
    const Unlocked unlocked(lock);
    machinery_.slots.trim(spares - 1, need.frame_on.value_or(Node{}));
    return Room::kTryAgain;
  }
  const Victim easy = machinery_.residency.easy_victim(moment(), urgency == Urgency::kSpeculative);
  if (easy.kind != Victim::Kind::kNone && easy.kind != Victim::Kind::kSpill)
    return take(lock, easy);

  // A read-ahead that took another's buffer would only make that one map a new buffer.
  if (urgency == Urgency::kDemand && machinery_.buffers.has_idle()) {
    const Unlocked unlocked(lock);
    machinery_.buffers.trim(1);
    return Room::kTryAgain;
  }
  if (easy.kind == Victim::Kind::kSpill) return take(lock, easy);
  if (urgency == Urgency::kSpeculative || spilling_) return Room::kNone;
  return take(lock, machinery_.residency.any_victim(moment()));
}

Room Reclaimer::take(Lock& lock, const Victim& victim) {
  if (victim.kind == Victim::Kind::kNone) return Room::kNone;
  if (victim.kind == Victim::Kind::kSpill) {
    spill_wanted_ = !spilling_;
    machinery_.keeper.wake_by(Time::min());
    return Room::kNone;
  }
  Frame& frame = *victim.frame;
  Residency& residency = machinery_.residency;
  if (victim.kind == Victim::Kind::kPages) {
    // Storing takes memory before it frees any, and the reserve covers only so many.
    const size_t stores = frame.region.writable() ? 1 : 0;
    if (storing_ + stores > std::max<uint64_t>(machinery_.reserve() / kFrameSize, 2))
      return Room::kNone;
    if (frame.kept()) residency.policy().forget(frame);
    const uint64_t evicted = machinery_.counters.evicted_bytes;
    storing_ += stores;
    evict(machinery_, lock, frame, {.pages = victim.pages, .only_if_smaller = !moment().can_spill});
    storing_ -= stores;
    // Frames that a device has pinned come up for another try all the time, and that is no
    // progress.
    if (machinery_.counters.evicted_bytes != evicted) starved_since_.reset();
    return Room::kTryAgain;
  }
  starved_since_.reset();
  if (frame.pooled()) residency.policy().forget(frame);
  residency.drop_blobs(frame, frame.cached());
  residency.refile(frame);
  const Unlocked unlocked(lock);
  if (machinery_.pool.dead_bytes() >= 2 * kFrameSize) machinery_.pool.compact(75, 1);
  return Room::kTryAgain;
}

Status Reclaimer::wait_for_room(Lock& lock, const Need& need) {
  for (std::optional<Time> denied_since;;) {
    machinery_.divide_budget(Clock::now());
    const Room room = make_room(lock, need, Urgency::kDemand);
    if (room == Room::kEnough) return {};
    if (room == Room::kNoneToSpare) MEMX_TRY(check_patience(denied_since));
    if (room != Room::kTryAgain) machinery_.changed.wait_for(lock, Keeper::kRetryDelay);
  }
}

bool Reclaimer::relieve(Lock& lock) {
  if (!spill_wanted_) {
    machinery_.divide_budget(Clock::now());
    const bool over = machinery_.budget.used() > machinery_.budget.limit();
    const Room room = over ? free_some(lock, {}, Urgency::kDemand)
                           : take(lock, machinery_.residency.owned_excess(moment()));
    if (room == Room::kTryAgain) return true;
  }
  if (!spill_wanted_) return false;
  spill(lock);
  return true;
}

void Reclaimer::spill(Lock& lock) {
  // Several writes at once keep the disk busy; too many would empty a small pool.
  const size_t segments = std::clamp<size_t>(machinery_.pool.spillable_segments() / 2, 1, 4);
  spill_wanted_ = false;
  spilling_ = true;
  lock.unlock();
  const Result<size_t> written = machinery_.spill.write_oldest(segments);
  // Without the disk, even small gaps in the pool are worth the copying.
  if (!written.ok()) machinery_.pool.compact(95, SIZE_MAX);
  lock.lock();
  spilling_ = false;
  spill_failure_ = written.status();
  if (!written.ok()) spill_retry_at_ = Clock::now() + std::chrono::seconds(1);
  if (written.ok() && *written > 0) starved_since_.reset();
  // All that is left is leased, perhaps by a thread that now waits for memory.
  if (written.ok() && *written == 0) spill_retry_at_ = Clock::now() + 5 * Readers::kGrace;
  machinery_.changed.notify_all();
  machinery_.faults.memory_may_be_free();
  if (!written.ok()) limit_spares(lock);
}

void Reclaimer::probe(Lock& lock) {
  KeepPolicy& policy = machinery_.residency.policy();
  while (KeepPolicy::Entry* entry = policy.take_probe()) {
    auto& frame = static_cast<Frame&>(*entry);
    // A frame that has been through a fork cannot be parked, and routine is not worth a read.
    const bool too_dear =
        frame.shared.any() && machinery_.backend->moves() && !policy.has_more_probes();
    if (frame.busy || too_dear || Readers::spared(frame, Clock::now()).any()) {
      policy.touch(frame);
    } else if (frame.parked == nullptr && !park(machinery_, lock, frame)) {
      evict(machinery_, lock, frame, {.pages = frame.present - frame.held});
    }
  }
}

void Reclaimer::limit_spares(Lock& lock) {
  const size_t enough = machinery_.reserve() / kFrameSize + 2 * machinery_.numa.node_count();
  if (machinery_.slots.spare_count() <= enough) return;
  const Unlocked unlocked(lock);
  machinery_.slots.trim(enough);
}

Status Reclaimer::check_room() const {
  const Budget& budget = machinery_.budget;
  if (budget.used(Budget::Use::kBookkeeping) > budget.limit() / 2) {
    return fail(ENOMEM,
                "records, which cannot be spilled, take half the budget of {}; make fewer and "
                "larger allocations, or raise MEMX_BUDGET",
                format_size(budget.limit()));
  }
  if (spill_failure_.ok()) return {};
  // The keeper tries the disk again only while one of these holds.
  if (!machinery_.residency.owned_is_over_limit() &&
      machinery_.budget.used() <= machinery_.budget.limit())
    return {};
  return fail(ENOMEM, "the budget of {} is used up and spilling fails: {}",
              format_size(machinery_.budget.limit()), spill_failure_.message());
}

void Reclaimer::forget_spill_failure() {
  spill_failure_ = {};
  spill_retry_at_ = {};
}

}  // namespace memx
