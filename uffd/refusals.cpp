#include "uffd/refusals.h"

#include "core/log.h"
#include "uffd/machinery.h"

namespace memx {
namespace {

constexpr std::chrono::milliseconds kPause{50};
/// A thread that stays away for longer was served, or has given up.
constexpr std::chrono::milliseconds kStraightBack{500};

}  // namespace

void Refusals::turn_away(Lock& lock, Frame& frame, size_t page, pid_t thread, Time faulted_at) {
  const MutableBytes bytes = frame.bytes().subspan(page * kPageSize, kPageSize);
  const Time now = Clock::now();
  Wait& wait = waits_.try_emplace({bytes.data(), thread}, Wait{now, {}}).first->second;
  if (wait.woken_at && faulted_at - *wait.woken_at > kStraightBack) wait.since = now;
  wait.woken_at.reset();
  if (now - wait.since < Reclaimer::kPatience) {
    next_due_ = std::min(next_due_, now + kPause);
    return machinery_.keeper.wake_by(next_due_);
  }

  waits_.erase({bytes.data(), thread});
  const Status cause = machinery_.reclaimer.shortage();
  machinery_.reclaimer.note_refusal();
  machinery_.claim(frame);
  {
    const Unlocked unlocked(lock);
    log(LogLevel::kError, fmt::format("SIGBUS for the page at {}: {}",
                                      static_cast<void*>(bytes.data()), cause.message()));
    machinery_.backend->refuse(bytes, thread);
  }
  machinery_.release(lock, frame);
}

bool Refusals::step(Lock& lock) {
  const Time now = Clock::now();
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
  for (std::byte* page : pages) machinery_.backend->wake({page, kPageSize});
  return true;
}

}  // namespace memx
