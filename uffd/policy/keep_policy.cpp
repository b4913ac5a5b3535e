#include "uffd/policy/keep_policy.h"

#include <algorithm>
#include <utility>

namespace memx {

KeepPolicy::Tier* KeepPolicy::tier_of(Place place) {
  if (place == Place::kOutside) return nullptr;
  if (place == Place::kPacked) return &packed_;
  if (place == Place::kFavoured) return &favoured_;
  return place == Place::kPooled ? &pooled_ : &kept_;
}

std::list<KeepPolicy::Entry*>& KeepPolicy::list_of(Place place) {
  return place == Place::kKept ? unobserved_ : tier_of(place)->observed;
}

void KeepPolicy::move(Entry& entry, Place place) {
  Tier* from = tier_of(entry.place_);
  Tier* to = tier_of(place);
  if (from != nullptr) list_of(entry.place_).erase(entry.position_);
  entry.place_ = place;
  if (to != nullptr) {
    entry.seen_at_ = clock_;
    entry.position_ = list_of(place).insert(list_of(place).end(), &entry);
  }
  if (from == to) return;
  entry.lost_place_ = to == nullptr;
  if (from != nullptr) from->by_rank.erase({entry.rank_, &entry});
  if (to != nullptr) to->by_rank.insert({entry.rank_, &entry});
  listener_.moved(entry);
}

void KeepPolicy::set_quotas(size_t kept, size_t pooled, size_t packed) {
  kept_.quota = kept;
  pooled_.quota = pooled;
  packed_.quota = packed;
  for (Tier* tier : {&kept_, &pooled_, &packed_}) {
    while (tier->by_rank.size() > tier->quota) forget(*tier->worst());
  }
}

bool KeepPolicy::clear_place(Tier& tier, const Entry& entry) {
  if (tier.by_rank.size() < tier.quota) return true;
  if (tier.by_rank.empty()) return false;
  Entry* loser = is_erratic() ? loser_by_frequency(tier, entry) : loser_in_cycle(tier, entry);
  if (loser != nullptr) forget(*loser);
  return loser != nullptr;
}

KeepPolicy::Entry* KeepPolicy::loser_in_cycle(const Tier& tier, const Entry& entry) const {
  // The margin keeps the frames of one cycle from looking stale to each other, though read-ahead
  // and threads shuffle them. After a switch of models, as many frames wait for one more pass.
  if (entry.interval_ > 0 && !tier.observed.empty()) {
    Entry* stalest = tier.observed.front();
    // A frame that is needed twice in a cycle has one short interval.
    const uint64_t cycle = std::max(entry.interval_, static_cast<uint64_t>(usual_interval_));
    const uint64_t margin = std::min(cycle / 4, 8 + cycle / 32);
    if (clock_ - stalest->seen_at_ > cycle + margin) return stalest;
  }

  // Rank decides only among frames that are used about equally often.
  Entry* worst = tier.worst();
  const bool alike =
      worst->interval_ == 0 || (entry.interval_ > 0 && entry.interval_ <= 2 * worst->interval_);
  return alike && worst->rank_ > entry.rank_ ? worst : nullptr;
}

double KeepPolicy::frequency(const Entry& entry) const {
  // Until it has been watched for this long, a frame counts as rarely used.
  const auto benefit_of_doubt = static_cast<double>(kept_.quota + packed_.quota + 1);
  // A frame of the old frequency would hardly ever wait so many times its mean interval.
  constexpr double kUnlikelyWait = 5;
  const double wait =
      entry.place_ == Place::kKept ? 0 : static_cast<double>(clock_ - entry.seen_at_);
  return std::min((entry.uses_ + 0.5) / (entry.watched_ + wait + benefit_of_doubt),
                  kUnlikelyWait / (wait + 1));
}

KeepPolicy::Entry* KeepPolicy::loser_by_frequency(Tier& tier, const Entry& entry) const {
  constexpr size_t kSampled = 24;
  // Frames that are about as popular should not take turns, least of all in cycles, where the one
  // that has waited longest is needed next.
  const double margin = random_ > 0.05 ? 1.1 : 1.5;
  Entry* loser = nullptr;
  double least = frequency(entry) / margin;
  auto member = tier.by_rank.lower_bound({tier.hand, nullptr});
  for (size_t i = 0; i < std::min(kSampled, tier.by_rank.size()); ++i, ++member) {
    if (member == tier.by_rank.end()) member = tier.by_rank.begin();
    tier.hand = member->first + 1;
    if (const double its = frequency(*member->second); its < least) {
      least = its;
      loser = member->second;
    }
  }
  return loser;
}

void KeepPolicy::count_use(Entry& entry) const {
  // A frame on the border of being kept is remembered for about a dozen uses.
  const auto memory = static_cast<float>(12 * (kept_.quota + packed_.quota + 1));
  const auto wait = static_cast<float>(clock_ - entry.seen_at_);
  const float fade = std::min(memory / (memory + wait), 31.0F / 32);
  entry.uses_ = entry.uses_ * fade + 1;
  entry.watched_ = entry.watched_ * fade + wait;
}

void KeepPolicy::note(Rhythm rhythm) {
  not_one_cycle_ += ((rhythm == Rhythm::kOneCycle ? 0 : 1) - not_one_cycle_) / 32;
  random_ += ((rhythm == Rhythm::kRandom ? 1 : 0) - random_) / 32;
}

void KeepPolicy::look_up(Entry& entry, size_t pages) {
  // Reading the whole frame then costs at most four times what has been spent on it.
  constexpr size_t kPagesForMiss = 32;
  const size_t sum = entry.pages_looked_up_ + pages;
  entry.pages_looked_up_ = static_cast<uint8_t>(sum % kPagesForMiss);
  if (sum >= kPagesForMiss) miss(entry);
}

uint64_t KeepPolicy::count_miss(Entry& entry) {
  ++clock_;
  entry.lost_place_ = false;
  const uint64_t interval = entry.seen_at_ == 0 ? 0 : clock_ - entry.seen_at_;
  if (interval > 0) {
    count_use(entry);
    const auto length = static_cast<double>(interval);
    if (usual_interval_ == 0) usual_interval_ = length;
    usual_interval_ += (length - usual_interval_) / 4;
  }
  entry.interval_ = interval;
  entry.seen_at_ = clock_;
  return interval;
}

uint64_t KeepPolicy::miss(Entry& entry) {
  if (entry.kept()) {
    touch(entry);
    return 0;
  }
  if (entry.packed()) forget(entry);
  const uint64_t before = entry.interval_;
  const uint64_t interval = count_miss(entry);

  if (!has_room()) {
    // A miss that breaks its frame's rhythm hints that the workload has changed.
    const bool surprising =
        is_erratic() || before == 0 || interval > 2 * before || before > 2 * interval;
    probes_due_ += (surprising ? 2.0 : 0.0625) * (cheap_probes_ ? 1 : 0.25);
  }
  if (clear_place(kept_, entry)) {
    move(entry, Place::kKept);
  } else if (entry.pooled() || (interval > 0 && clear_place(pooled_, entry))) {
    move(entry, Place::kPooled);
  }
  return interval;
}

uint64_t KeepPolicy::multiply(Entry& entry, bool competes) {
  // The matrices of a small layer share frames, and each frame should count once in a pass.
  constexpr uint64_t kSameUse = 24;
  if (!entry.packed()) forget(entry);
  if (std::exchange(visited_, &entry) != &entry) ++visits_;
  if (entry.visit_ != 0 && visits_ - entry.visit_ < kSameUse) return 0;
  if (std::exchange(entry.visit_, visits_) == 0) entry.seen_at_ = 0;
  const uint64_t interval = count_miss(entry);
  if (!competes) return interval;
  if (entry.packed() || (interval > 0 && clear_place(packed_, entry))) move(entry, Place::kPacked);
  return interval;
}

void KeepPolicy::offer_packed(Entry& entry, double ranks) {
  if (entry.packed() || entry.rank() >= ranks || packed_.by_rank.size() >= packed_.quota) return;
  move(entry, Place::kPacked);
}

void KeepPolicy::touch(Entry& entry) {
  if (entry.probed()) count_use(entry);
  if (entry.kept()) move(entry, Place::kKept);
}

void KeepPolicy::keep(Entry& entry, bool force) {
  if (entry.kept() || kept_.quota == 0 || (!has_room() && !force)) return;
  if (!has_room()) forget(*(kept_.observed.empty() ? unobserved_ : kept_.observed).front());
  move(entry, Place::kKept);
}

void KeepPolicy::forget(Entry& entry) { move(entry, Place::kOutside); }

KeepPolicy::Entry* KeepPolicy::worst_pooled() const {
  for (const Tier* tier : {&pooled_, &packed_}) {
    if (!tier->by_rank.empty()) return tier->worst();
  }
  return favoured_.worst();
}

KeepPolicy::Entry* KeepPolicy::take_probe() {
  if (unobserved_.empty()) probes_due_ = 0;
  if (probes_due_ < 1) return nullptr;
  --probes_due_;
  Entry& entry = *unobserved_.front();
  move(entry, Place::kProbed);
  return &entry;
}

}  // namespace memx
