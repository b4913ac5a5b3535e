#include "uffd/reclaim/victims.h"

#include "uffd/table/readers.h"

namespace memx {
namespace {

Victim copies_of(KeepPolicy::Entry* frame) {
  if (frame == nullptr) return {};
  return {Victim::Kind::kCachedCopies, static_cast<Frame*>(frame)};
}

}  // namespace

Victim Victims::excess(Time now) const {
  return first_of(excess_victims(holdings(now, has_excess()), residency_.shares()), now);
}

Victim Victims::easy(Time now, bool for_read_ahead) const {
  return first_of(easy_victims(holdings(now, has_excess()), residency_.shares(), for_read_ahead),
                  now);
}

Victim Victims::any(Time now) const { return first_of(all_victims(holdings(now, true)), now); }

uint64_t Victims::bytes_behind() const {
  // A frame that a thread waits for takes the place of the one that it has left.
  const uint64_t awaited = std::min(table_.stalls().threads(), residency_.lanes()) * kFrameSize;
  return awaited + accounts_.bytes_in(FrameQueue::kPassing, Side::kModels) +
         accounts_.bytes_in(FrameQueue::kPassing, Side::kOwned);
}

Holdings Victims::holdings(Time now, bool may_spill) const {
  return {.owned = accounts_.owned_bytes(),
          .owned_in_pool = accounts_.owned_pool_bytes(),
          .behind = bytes_behind(),
          .spillable_segments = may_spill ? spiller_.spillable_segments(now) : 0,
          .pool_is_full = slots_.out_of_segments()};
}

Victim Victims::first_of(const VictimOrder& order, Time now) const {
  for (const VictimSource source : order) {
    if (const Victim victim = from(source, now); victim.kind != Victim::Kind::kNone) return victim;
  }
  return {};
}

Victim Victims::from(VictimSource source, Time now) const {
  switch (source) {
    case VictimSource::kNone:
      break;
    case VictimSource::kDormantCopies:
      return copies_of(accounts_.first_dormant());
    case VictimSource::kPooledCopies:
      return copies_of(residency_.policy().worst_pooled());
    case VictimSource::kSpill:
      return {Victim::Kind::kSpill};
    case VictimSource::kWrongGuess: {
      const Victim ahead = oldest_in(FrameQueue::kAhead, now, false);
      const uint64_t two_rounds = 2 * residency_.shares().ring / kFrameSize;
      if (ahead.frame != nullptr && accounts_.age_of(*ahead.frame) > two_rounds) return ahead;
      break;
    }
    case VictimSource::kLeftBehind:
      return left_behind(now);
    case VictimSource::kAhead:
      return oldest_in(FrameQueue::kAhead, now, false);
    case VictimSource::kPassing:
      return oldest_in(FrameQueue::kPassing, now, false);
    case VictimSource::kKept:
      return oldest_in(FrameQueue::kKept, now, false);
    case VictimSource::kRecent:
      return oldest_in(FrameQueue::kRecent, now, false);
    case VictimSource::kGuardedWithPins:
      return oldest_in(FrameQueue::kGuarded, now, true);
    case VictimSource::kRecentWithPins:
      return oldest_in(FrameQueue::kRecent, now, true);
    case VictimSource::kPassingWithPins:
      return oldest_in(FrameQueue::kPassing, now, true);
  }
  return {};
}

Victim Victims::left_behind(Time now) const {
  uint64_t surplus = left_after(bytes_behind(), residency_.shares().behind);
  for (Frame* frame : accounts_.queue(FrameQueue::kPassing)) {
    if (surplus == 0 || frame->region.kind().side() != Side::kModels) break;
    if (const Victim victim = part_of(*frame, now, Sparing::kPinsAndStruggles); victim.frame) {
      return victim;
    }
    surplus = left_after(surplus, frame->present().bytes());
  }
  return {};
}

Victim Victims::oldest_in(FrameQueue queue, Time now, bool with_pins) const {
  const Sparing sparing = with_pins ? Sparing::kLatestUses : Sparing::kPinsAndLatestUses;
  for (Frame* frame : accounts_.queue(queue)) {
    if (const Victim victim = part_of(*frame, now, sparing); victim.frame) return victim;
  }
  return {};
}

Victim Victims::part_of(Frame& frame, Time now, Sparing sparing) const {
  if (frame.busy() || now < frame.retry_at()) return {};
  PageMask pages = frame.evictable();
  if (sparing != Sparing::kLatestUses) pages -= frame.pinned();
  if (!spiller_.works(now)) pages -= frame.stubborn();
  if (pages.any()) pages -= Readers::spared(frame, now, sparing == Sparing::kPinsAndStruggles);
  if (frame.parked() ? !pages.full() : pages.none()) return {};
  return {Victim::Kind::kPages, &frame, pages};
}

}  // namespace memx
