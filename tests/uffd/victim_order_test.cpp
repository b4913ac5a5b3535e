#include "uffd/policy/victim_order.h"

#include "core/units.h"
#include "tests/support/expect.h"

namespace memx::test {
namespace {

using enum VictimSource;
using testing::ElementsAre;

std::vector<VictimSource> listed(const VictimOrder& order) {
  std::vector<VictimSource> sources(order.begin(), order.end());
  std::erase(sources, kNone);
  return sources;
}

constexpr Shares kShares{.behind = 4 * kMiB, .owned_limit = 64 * kMiB};

TEST(VictimOrder, ReadAheadLeavesTheFramesJustUsedAndThoseMeantToStay) {
  EXPECT_THAT(listed(easy_victims({.behind = 4 * kMiB}, kShares, true)),
              ElementsAre(kDormantCopies, kWrongGuess));
  EXPECT_THAT(listed(easy_victims({.behind = 6 * kMiB}, kShares, true)),
              ElementsAre(kDormantCopies, kWrongGuess, kPassing));
  EXPECT_THAT(listed(easy_victims({}, kShares, false)),
              ElementsAre(kDormantCopies, kWrongGuess, kPassing));
}

TEST(VictimOrder, FramesJustLeftGoOnlyIfTheRingHoldsAllThatAreInUse) {
  constexpr Shares kRoomy{.behind = 4 * kMiB, .in_models = {.window_pages = kPagesPerFrame}};
  EXPECT_THAT(listed(easy_victims({.behind = 6 * kMiB}, kRoomy, true)),
              ElementsAre(kDormantCopies, kWrongGuess, kLeftBehind, kPassing));
  EXPECT_THAT(listed(easy_victims({.behind = 4 * kMiB}, kRoomy, false)),
              ElementsAre(kDormantCopies, kWrongGuess, kPassing));
}

TEST(VictimOrder, OwnedMemoryOverItsShareIsCompressedUntilThePoolIsAQuarter) {
  Holdings holdings{.owned = 80 * kMiB, .owned_in_pool = 20 * kMiB, .spillable_segments = 10};
  EXPECT_THAT(listed(easy_victims(holdings, kShares, false)),
              ElementsAre(kDormantCopies, kRecent, kWrongGuess, kPassing));
  holdings.pool_is_full = true;
  EXPECT_THAT(listed(excess_victims(holdings, kShares)), ElementsAre(kSpill));
  holdings.pool_is_full = false;
  holdings.owned_in_pool += kFrameSize;
  EXPECT_THAT(listed(easy_victims(holdings, kShares, false)),
              ElementsAre(kDormantCopies, kWrongGuess, kPassing, kSpill));
  holdings.spillable_segments = 0;
  EXPECT_THAT(listed(excess_victims(holdings, kShares)), ElementsAre(kRecent));
  holdings.owned = kShares.owned_limit;
  EXPECT_THAT(listed(excess_victims(holdings, kShares)), ElementsAre());
}

TEST(VictimOrder, PinnedPagesGoOnlyWhenThePoolIsAtItsSmallest) {
  EXPECT_THAT(listed(all_victims({.spillable_segments = 2})),
              ElementsAre(kAhead, kKept, kPooledCopies, kRecent, kSpill));
  EXPECT_THAT(listed(all_victims({.spillable_segments = 1})),
              ElementsAre(kAhead, kKept, kPooledCopies, kRecent, kGuardedWithPins, kRecentWithPins,
                          kPassingWithPins, kSpill));
}

}  // namespace
}  // namespace memx::test
