#include "uffd/policy/eviction_bars.h"

#include "core/clock.h"
#include "tests/support/expect.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

class Bars : public testing::Test {
 protected:
  EvictionBars::Bar refuse(Duration takes) {
    now += takes;
    return bars.note_refusal(now - takes, now);
  }

  EvictionBars bars;
  Time now{1h};
};

TEST_F(Bars, OneRefusalIsForgottenSoon) {
  const EvictionBars::Bar bar = refuse(1ms);
  EXPECT_GT(*bar, now);
  EXPECT_LT(*bar, now + 200ms);
  now += 200ms;
  refuse(1ms);
  EXPECT_LT(*bar, now) << "a later refusal does not bring it back";
}

TEST_F(Bars, NoFrameComesUpAgainBeforeAllOf256GiBHaveBeenTried) {
  const EvictionBars::Bar first = refuse(10us);
  for (int frame = 1; frame < 131'072; ++frame) {
    // Finding the next one may take far longer than trying it, and a try may be slow.
    now += 2ms;
    ASSERT_LT(now, *first) << frame;
    refuse(frame == 1 ? Duration(300ms) : 10us);
  }
  EXPECT_LT(now, *first);
  EXPECT_LT(*first, now + 200ms);
}

TEST_F(Bars, ATrickleOfRefusalsDoesNotKeepABarWhileOtherFramesLeave) {
  const Time start = now;
  const EvictionBars::Bar first = refuse(1ms);
  for (int i = 0; i < 1000; ++i) {
    now += 50ms;
    bars.note_progress();
    refuse(1ms);
  }
  EXPECT_LT(*first, start + 300ms);
}

TEST_F(Bars, ManyFramesThatStayPinnedTakeLittleOfTheTime) {
  const Time start = now;
  EvictionBars::Bar bar;
  for (int frame = 0; frame < 10'000; ++frame) bar = refuse(100us);
  EXPECT_GE(*bar - start, 10 * (now - start));
}

}  // namespace
}  // namespace memx::test
