#include "uffd/serve/refusals.h"

#include "core/log.h"

namespace memx {
namespace {

constexpr std::chrono::milliseconds kPause{50};
/// A thread that stays away for longer was served, or has given up.
constexpr std::chrono::milliseconds kStraightBack{500};

}  // namespace

void Refusals::turn_away(Lock& lock, const Miss& miss) {
  Frame& frame = *miss.frame;
  const MutableBytes bytes = frame.bytes().subspan(miss.page * kPageSize, kPageSize);
  const Time now = clock_.now();
  Wait& wait = waits_.try_emplace({bytes.data(), miss.thread}, Wait{now, {}}).first->second;
  if (wait.woken_at && miss.since - *wait.woken_at > kStraightBack) wait.since = now;
  wait.woken_at.reset();
  if (now - wait.since < Reclaimer::kPatience) {
    next_due_ = std::min(next_due_, now + kPause);
    return alarm_.wake_by(next_due_);
  }

  waits_.erase({bytes.data(), miss.thread});
  const Status cause = reclaimer_.shortage();
  reclaimer_.note_refusal();
  table_.claim(frame);
  {
    const Unlocked unlocked(lock);
    log(LogLevel::kError, fmt::format("SIGBUS for the page at {}: {}",
                                      static_cast<void*>(bytes.data()), cause.message()));
    backend_.refuse(bytes, miss.thread);
  }
  table_.release(lock, frame);
}

bool Refusals::step(Lock& lock) {
  const Time now = clock_.now();
  if (now < next_due_) return false;
  next_due_ = Time::max();
  // Not sooner, since a fault can stand in the queue for as long as a failing disk takes.
  std::erase_if(waits_, [&](const auto& entry) {
    return now - entry.second.woken_at.value_or(now) > std::chrono::minutes(10);
  });
  std::vector<std::byte*> pages;
  for (auto& [who, wait] : waits_) {
    if (wait.woken_at) continue;
    wait.woken_at = now;
    pages.push_back(who.first);
  }
  const Unlocked unlocked(lock);
  for (std::byte* page : pages) backend_.wake({page, kPageSize});
  return true;
}

}  // namespace memx
