#include "uffd/policy/keep_policy.h"

#include <algorithm>

namespace memx {

std::list<KeepPolicy::Entry*>& KeepPolicy::list_of(Place place) {
  return place == Place::kKept ? unobserved_ : tier_of(place).observed;
}

void KeepPolicy::move(Entry& entry, Place place) {
  const bool was_kept = entry.kept();
  const bool was_pooled = entry.pooled();
  if (entry.place_ != Place::kOutside) {
    list_of(entry.place_).erase(entry.position_);
    tier_of(entry.place_).by_rank.erase({entry.rank_, &entry});
  }
  entry.place_ = place;
  if (place != Place::kOutside) {
    entry.seen_at_ = clock_;
    entry.position_ = list_of(place).insert(list_of(place).end(), &entry);
    tier_of(place).by_rank.insert({entry.rank_, &entry});
  }
  if (entry.kept() != was_kept || entry.pooled() != was_pooled) listener_.moved(entry);
}

void KeepPolicy::set_quotas(size_t kept, size_t pooled) {
  kept_.quota = kept;
  pooled_.quota = pooled;
  for (Tier* tier : {&kept_, &pooled_}) {
    while (tier->by_rank.size() > tier->quota) forget(*tier->worst());
  }
}

bool KeepPolicy::clear_place(Tier& tier, const Entry& entry) {
  if (tier.by_rank.size() < tier.quota) return true;
  if (tier.by_rank.empty()) return false;

  // The margin keeps the frames of one cycle from looking stale to each other, though read-ahead
  // shuffles them a little. After a switch of models, as many frames wait for one more pass.
  if (entry.interval_ > 0 && !tier.observed.empty()) {
    Entry& stalest = *tier.observed.front();
    const uint64_t margin = std::min(entry.interval_ / 4, 8 + entry.interval_ / 32);
    if (clock_ - stalest.seen_at_ > entry.interval_ + margin) {
      forget(stalest);
      return true;
    }
  }

  // Rank decides only among frames that are used about equally often.
  Entry& worst = *tier.worst();
  const bool alike =
      worst.interval_ == 0 || (entry.interval_ > 0 && entry.interval_ <= 2 * worst.interval_);
  if (!alike || worst.rank_ <= entry.rank_) return false;
  forget(worst);
  return true;
}

uint64_t KeepPolicy::miss(Entry& entry) {
  if (entry.kept()) {
    touch(entry);
    return 0;
  }
  ++clock_;
  const uint64_t before = entry.interval_;
  const uint64_t interval = entry.seen_at_ == 0 ? 0 : clock_ - entry.seen_at_;
  entry.interval_ = interval;
  entry.seen_at_ = clock_;

  if (!has_room()) {
    // A miss that breaks its frame's rhythm hints that the workload has changed.
    const bool surprising = before == 0 || interval > 2 * before || before > 2 * interval;
    probes_due_ += (surprising ? 2.0 : 0.0625) * (cheap_probes_ ? 1 : 0.25);
  }
  if (clear_place(kept_, entry)) {
    move(entry, Place::kKept);
  } else if (entry.pooled() || (interval > 0 && clear_place(pooled_, entry))) {
    move(entry, Place::kPooled);
  }
  return interval;
}

void KeepPolicy::touch(Entry& entry) {
  if (entry.kept()) move(entry, Place::kKept);
}

void KeepPolicy::keep(Entry& entry, bool force) {
  if (entry.kept() || kept_.quota == 0 || (!has_room() && !force)) return;
  if (!has_room()) forget(*(kept_.observed.empty() ? unobserved_ : kept_.observed).front());
  move(entry, Place::kKept);
}

void KeepPolicy::forget(Entry& entry) { move(entry, Place::kOutside); }

KeepPolicy::Entry* KeepPolicy::take_probe() {
  if (unobserved_.empty()) probes_due_ = 0;
  if (probes_due_ < 1) return nullptr;
  --probes_due_;
  Entry& entry = *unobserved_.front();
  move(entry, Place::kProbed);
  return &entry;
}

}  // namespace memx
