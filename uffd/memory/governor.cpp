#include "uffd/memory/governor.h"

#include <algorithm>

#include "core/must_finish.h"

namespace memx {
namespace {

constexpr uint64_t kLongestStep = 64 * kMiB;
/// Where the machine's memory is unknown, all that may be borrowed comes out of this.
constexpr uint64_t kBlindHeadroom = 64 * kMiB;
constexpr uint64_t kMostKeptFromReading = 32 * kMiB;

}  // namespace

Status Governor::set_wish(std::optional<uint64_t> bytes) {
  // Reading the facts allocates in other libraries too, whose `new` does not wait.
  return MustFinish::retrying([&] {
    const MutexLock lock(mutex_);
    wish_ = bytes;
    return apply(false);
  });
}

void Governor::refresh(bool stalling) {
  // If the facts cannot be read just now, the last limit stands.
  const bool done = MustFinish::unless_out_of_memory([&] {
    const MutexLock lock(mutex_);
    (void)apply(stalling);
  });
  if (!done) checkpoint_ = budget_.used() + kLongestStep;
}

uint64_t Governor::ceiling(Want want) const {
  uint64_t kept_free = headroom_;
  if (want == Want::kWritableCopy) kept_free /= 2;
  if (want == Want::kRescue) kept_free /= 4;
  if (want == Want::kReading) kept_free = std::min(kept_free / 4, kMostKeptFromReading);
  return left_after(within_reach_, kept_free);
}

Status Governor::apply(bool stalling) {
  const uint64_t used = budget_.used();
  const Result<MemoryFacts> facts = probe_.read();
  if (!facts.ok()) {
    checkpoint_ = used + kLongestStep;
    if (!wish_) return facts.status().in("cannot choose a budget, so set MEMX_BUDGET");
    budget_.set_limit(std::min(*wish_, std::max<uint64_t>(affordable_.value_or(*wish_), floor_)));
    if (affordable_) return {};
    headroom_ = kBlindHeadroom;
    within_reach_ = *wish_ + kBlindHeadroom;
    return {};
  }

  // With plenty available, the stalls are those of some other cgroup.
  const Time now = clock_.now();
  if (stalling && facts->available < facts->limit / 4) {
    squeezed_limit_ = std::max(kMinimumBudget, used - used / 8);
    squeezed_until_ = now + std::chrono::seconds(10);
  }
  const uint64_t taken = std::min(used, budget_.taken());
  headroom_ = headroom(*facts);
  within_reach_ = within_reach(*facts, taken);
  uint64_t limit = default_budget(*facts, taken);
  affordable_ = limit;
  if (now < squeezed_until_) limit = std::min(limit, squeezed_limit_);
  budget_.set_limit(std::min(wish_.value_or(UINT64_MAX), std::max<uint64_t>(limit, floor_)));
  counts_mappings_ = facts->counts_mappings;
  most_under_way_ = facts->available / 8;
  checkpoint_ = used + std::clamp<uint64_t>(facts->available / 16, kFrameSize, kLongestStep);
  return {};
}

}  // namespace memx
