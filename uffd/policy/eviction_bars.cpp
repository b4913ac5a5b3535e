#include "uffd/policy/eviction_bars.h"

#include <algorithm>
#include <utility>

namespace memx {

EvictionBars::Bar EvictionBars::note_refusal(Time began, Time now) {
  // However many frames stay pinned, trying them again takes about one part in this of the time.
  constexpr int kRestPerTry = 10;
  if (!until_ || began >= *until_) {
    until_ = std::make_shared<Time>(now);
    since_ = now;
    wasted_ = {};
  }
  wasted_ += now - began;
  *until_ = std::max(*until_, since_ + kShortest + kRestPerTry * wasted_);
  if (!std::exchange(progress_, false)) *until_ = std::max(*until_, now + kShortest);
  return until_;
}

}  // namespace memx
