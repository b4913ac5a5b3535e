#include "uffd/reclaim/reclaimer.h"

#include "core/log.h"

namespace memx {

uint64_t Reclaimer::cost_of(const Need& need) const {
  return need.resident_bytes + buffers_.cost_of(need.buffer_size);
}

// Spare frames serve as the reserve, so that those who draw on it find a page that is ready.
uint64_t Reclaimer::commitment(const Need& need) const {
  const uint64_t spare = slots_.spare_count() * kFrameSize;
  return left_after(budget_.used(), spare) + cost_of(need) +
         left_after(allotment_.reserve(), slots_.drawn_from_reserve * kFrameSize);
}

bool Reclaimer::is_uncommitted(const Need& need) const {
  return commitment(need) <= budget_.limit();
}

bool Reclaimer::recycles(const Need& need) const {
  return need.frame_on && slots_.has_spare(*need.frame_on);
}

bool Reclaimer::fits(const Need& need) const {
  return is_uncommitted(need) &&
         budget_.used() + cost_of(need) - (recycles(need) ? kFrameSize : 0) <= budget_.limit();
}

Room Reclaimer::make_room(Lock& lock, const Need& need, Urgency urgency) {
  if (governor_.due()) {
    const Unlocked unlocked(lock);
    governor_.refresh();
    return Room::kTryAgain;
  }
  if (map_relief_.run(lock)) return Room::kTryAgain;
  if (fits(need)) {
    refused_ = false;
    if (urgency == Urgency::kSpeculative && !recycles(need) &&
        table_.claims() * kFrameSize > governor_.most_under_way()) {
      return Room::kNone;
    }
    if (victims_.has_excess()) alarm_.wake_now();
    if (urgency == Urgency::kDemand) starved_since_.reset();
    governor_.note_load(need.resident_bytes);
    return Room::kEnough;
  }
  const Room room = free_some(lock, need, urgency);
  if (room != Room::kNone || urgency != Urgency::kDemand || !is_hopeless()) return room;
  return borrow(need);
}

Room Reclaimer::borrow(const Need& need) {
  const Want want = refused_ && need.want == Want::kWritableCopy ? Want::kRescue : need.want;
  // The ceiling counts loads that are under way both as ours and as available.
  if (commitment(need) + table_.claims() * kFrameSize > governor_.ceiling(want))
    return Room::kNoneToSpare;
  if (want == Want::kGrowth) refused_ = false;
  ++counters_.overdrafts;
  if (const Time now = clock_.now(); now >= next_warning_) {
    next_warning_ = now + std::chrono::minutes(1);
    log(LogLevel::kWarning, fmt::format("going over the budget of {}: {}",
                                        format_size(budget_.limit()), why_nothing_leaves()));
  }
  return Room::kEnough;
}

std::string_view Reclaimer::why_nothing_leaves() const {
  if (!spiller_.failure().ok()) return spiller_.failure().message();
  return "all that is resident is held or in use by a device, or no addresses are left to store it";
}

Status Reclaimer::shortage() const {
  return fail(ENOMEM, "memx has {} under a budget of {}, and no more memory is to spare: {}",
              format_size(budget_.taken()), format_size(budget_.limit()), why_nothing_leaves());
}

Status Reclaimer::check_patience(std::optional<Time>& since) const {
  const Time now = clock_.now();
  if (!since) since = now;
  return now - *since < kPatience ? Status() : shortage();
}

bool Reclaimer::is_hopeless() {
  const Time now = clock_.now();
  if (!spiller_.works(now)) return true;
  if (spiller_.requested() || spiller_.writing()) return false;
  // By then the waiting threads' grace has run out, and what they were using can go.
  if (!starved_since_) starved_since_ = now;
  return table_.claims() == 0 && !deliveries_.any_under_way() &&
         now - *starved_since_ > 3 * Readers::kGrace;
}

bool Reclaimer::close_gaps(Lock& lock) {
  const uint64_t gaps = accounts_.cache_gaps();
  if (gaps <= residency_.tolerated_gaps()) return false;
  size_t freed = 0;
  {
    const Unlocked unlocked(lock);
    freed = pool_.compact(97, 1);
  }
  if (freed == 0) residency_.tolerate_gaps(gaps);
  return true;
}

Room Reclaimer::free_some(Lock& lock, const Need& need, Urgency urgency) {
  if (recycler_.return_chunks(lock)) return Room::kTryAgain;
  if (const size_t spares = slots_.spare_count(); spares > 0 && is_uncommitted(need)) {
    const Unlocked unlocked(lock);
    slots_.trim(spares - 1, need.frame_on.value_or(Node{}));
    return Room::kTryAgain;
  }
  if (need.buffer_size > 0 && !buffers_.has_idle() && deliveries_.drop_one(0))
    return Room::kTryAgain;
  if (close_gaps(lock)) return Room::kTryAgain;
  const Victim easy = victims_.easy(clock_.now(), urgency == Urgency::kSpeculative);
  if (easy.kind != Victim::Kind::kNone && easy.kind != Victim::Kind::kSpill)
    return take(lock, easy);

  // A read-ahead that took another's buffer would only make that one map a new buffer.
  if (urgency == Urgency::kDemand && buffers_.has_idle()) {
    const Unlocked unlocked(lock);
    buffers_.trim(1);
    return Room::kTryAgain;
  }
  if (urgency == Urgency::kDemand && deliveries_.drop_any()) return Room::kTryAgain;
  if (easy.kind == Victim::Kind::kSpill) return take(lock, easy);
  if (urgency == Urgency::kSpeculative || spiller_.writing()) return Room::kNone;
  return take(lock, victims_.any(clock_.now()));
}

Room Reclaimer::take(Lock& lock, const Victim& victim) {
  if (victim.kind == Victim::Kind::kNone) return Room::kNone;
  if (victim.kind == Victim::Kind::kSpill) {
    spiller_.request();
    return Room::kNone;
  }
  Frame& frame = *victim.frame;
  if (victim.kind == Victim::Kind::kPages) {
    // Storing takes memory before it frees any, and the reserve covers only so many.
    const size_t stores = frame.region.writable() ? 1 : 0;
    if (storing_ + stores > std::max<uint64_t>(allotment_.reserve() / kFrameSize, 2))
      return Room::kNone;
    const uint64_t evicted = counters_.evicted_bytes;
    storing_ += stores;
    recycler_.expel(lock, frame,
                    {.pages = victim.pages, .only_if_smaller = !spiller_.works(clock_.now())});
    storing_ -= stores;
    // Frames that a device has pinned come up for another try all the time, and that is no
    // progress.
    if (counters_.evicted_bytes != evicted) starved_since_.reset();
    return Room::kTryAgain;
  }
  starved_since_.reset();
  recycler_.drop_copies(frame);
  const Unlocked unlocked(lock);
  if (pool_.dead_bytes() >= 2 * kFrameSize) pool_.compact(75, 1);
  return Room::kTryAgain;
}

Status Reclaimer::wait_for_room(Lock& lock, const Need& need) {
  allotment_.divide();
  for (std::optional<Time> denied_since;; allotment_.refresh()) {
    const Room room = make_room(lock, need, Urgency::kDemand);
    if (room == Room::kEnough) return {};
    MEMX_TRY(wait_to_retry(lock, room, denied_since));
  }
}

Status Reclaimer::wait_to_retry(Lock& lock, Room room, std::optional<Time>& denied_since) const {
  if (room == Room::kNoneToSpare) MEMX_TRY(check_patience(denied_since));
  if (room == Room::kNone || room == Room::kNoneToSpare) lock.wait_for_memory();
  return {};
}

bool Reclaimer::relieve(Lock& lock) {
  if (!spiller_.requested()) {
    allotment_.divide();
    const bool over = budget_.used() > budget_.limit();
    const Room room =
        over ? free_some(lock, {}, Urgency::kDemand) : take(lock, victims_.excess(clock_.now()));
    if (room == Room::kTryAgain) return true;
  }
  if (!spiller_.requested()) return false;
  if (spiller_.write(lock)) starved_since_.reset();
  if (!spiller_.failure().ok()) recycler_.limit_spares(lock);
  return true;
}

Status Reclaimer::check_room() const {
  if (budget_.used(Budget::Use::kBookkeeping) > budget_.limit() / 2) {
    return fail(ENOMEM,
                "records, which cannot be spilled, take half the budget of {}; make fewer and "
                "larger allocations, or raise MEMX_BUDGET",
                format_size(budget_.limit()));
  }
  if (spiller_.failure().ok()) return {};
  // The keeper tries the disk again only while one of these holds.
  if (!victims_.has_excess() && budget_.used() <= budget_.limit()) return {};
  return fail(ENOMEM, "the budget of {} is used up and spilling fails: {}",
              format_size(budget_.limit()), spiller_.failure().message());
}

}  // namespace memx
