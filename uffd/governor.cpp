#include "uffd/governor.h"

#include <algorithm>

#include "core/must_finish.h"
#include "uffd/pager.h"

namespace memx {
namespace {

constexpr uint64_t kLongestStep = 64 * kMiB;

}  // namespace

Status Governor::set_wish(std::optional<uint64_t> bytes) {
  const std::lock_guard lock(mutex_);
  wish_ = bytes;
  return apply(false);
}

void Governor::refresh(bool stalling) {
  const std::lock_guard lock(mutex_);
  // If the facts cannot be read just now, the last limit stands.
  if (!MustFinish::unless_out_of_memory([&] { (void)apply(stalling); })) {
    checkpoint_ = budget_.used() + kLongestStep;
  }
}

Status Governor::apply(bool stalling) {
  const uint64_t used = budget_.used();
  const Result<MemoryFacts> facts = probe_.read();
  if (!facts.ok()) {
    checkpoint_ = used + kLongestStep;
    if (!wish_) return facts.status().in("cannot choose a budget, so set MEMX_BUDGET");
    budget_.set_limit(*wish_);
    return {};
  }

  // With plenty available, the stalls are those of some other cgroup.
  const auto now = std::chrono::steady_clock::now();
  if (stalling && facts->available < facts->limit / 4) {
    squeezed_limit_ = std::max(kMinimumBudget, used - used / 8);
    squeezed_until_ = now + std::chrono::seconds(10);
  }
  uint64_t limit = default_budget(*facts, used);
  if (now < squeezed_until_) limit = std::min(limit, squeezed_limit_);
  budget_.set_limit(std::min(wish_.value_or(UINT64_MAX), std::max<uint64_t>(limit, floor_)));
  counts_mappings_ = facts->counts_mappings;
  most_under_way_ = facts->available / 8;
  checkpoint_ = used + std::clamp<uint64_t>(facts->available / 16, kFrameSize, kLongestStep);
  return {};
}

}  // namespace memx
