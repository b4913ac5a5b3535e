#include "uffd/memory/governor.h"

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"

namespace memx::test {
namespace {

/// A machine of 1000 MiB, so with 100 MiB of headroom.
class GovernorTest : public testing::Test {
 protected:
  GovernorTest() {
    std::filesystem::create_directory(root / "proc");
    set_available(800);
  }

  void set_available(uint64_t mebibytes) {
    write_file(root / "proc/meminfo",
               fmt::format("MemTotal: 1024000 kB\nMemAvailable: {} kB\n", mebibytes * kKiB));
  }

  ScratchDir root;
  Budget budget;
  Governor governor{budget, MemoryProbe(root.path()), Clock::steady()};
};

TEST_F(GovernorTest, TheDefaultFollowsWhatOthersTake) {
  ASSERT_OK(governor.set_wish({}));
  EXPECT_EQ(budget.limit(), 700 * kMiB);
  budget.charge(Budget::Use::kResident, 40 * kMiB);
  EXPECT_FALSE(governor.due());
  budget.charge(Budget::Use::kResident, 260 * kMiB);
  EXPECT_TRUE(governor.due());
  set_available(50);
  governor.refresh();
  EXPECT_EQ(budget.limit(), 250 * kMiB);
  EXPECT_FALSE(governor.due());
}

TEST_F(GovernorTest, AWishHoldsOnlyWhileTheMemoryIsThere) {
  ASSERT_OK(governor.set_wish(400 * kMiB));
  EXPECT_EQ(budget.limit(), 400 * kMiB);
  set_available(300);
  governor.refresh();
  EXPECT_EQ(budget.limit(), 200 * kMiB);
  governor.set_floor(260 * kMiB);
  governor.refresh();
  EXPECT_EQ(budget.limit(), 260 * kMiB);
}

TEST_F(GovernorTest, StallsShedAnEighthOnlyWhenMemoryIsShort) {
  ASSERT_OK(governor.set_wish({}));
  budget.charge(Budget::Use::kPool, 160 * kMiB);
  governor.refresh(true);
  EXPECT_EQ(budget.limit(), 860 * kMiB);
  set_available(200);
  governor.refresh(true);
  EXPECT_EQ(budget.limit(), 140 * kMiB);
}

TEST_F(GovernorTest, WithoutFactsOnlyAWishWillDo) {
  std::filesystem::remove(root / "proc/meminfo");
  EXPECT_THAT(governor.set_wish({}), FailsWith(ENOENT, "set MEMX_BUDGET"));
  ASSERT_OK(governor.set_wish(64 * kMiB));
  EXPECT_EQ(budget.limit(), 64 * kMiB);
  EXPECT_EQ(governor.ceiling(Want::kGrowth), 64 * kMiB);
  EXPECT_GT(governor.ceiling(Want::kWritableCopy), 64 * kMiB);
}

TEST_F(GovernorTest, GrowthLeavesTheHeadroomAndReadingMayUseSome) {
  ASSERT_OK(governor.set_wish(64 * kMiB));
  EXPECT_EQ(governor.ceiling(Want::kGrowth), 700 * kMiB);
  EXPECT_EQ(governor.ceiling(Want::kWritableCopy), 750 * kMiB);
  EXPECT_EQ(governor.ceiling(Want::kRescue), 775 * kMiB);
  EXPECT_EQ(governor.ceiling(Want::kReading), 775 * kMiB);
  budget.charge(Budget::Use::kResident, 200 * kMiB);
  set_available(10);
  governor.refresh();
  EXPECT_EQ(governor.ceiling(Want::kReading), 185 * kMiB);
}

TEST_F(GovernorTest, APromiseIsNotMemoryThatMemxHas) {
  budget.promise(100 * kMiB);
  ASSERT_OK(governor.set_wish({}));
  EXPECT_EQ(budget.limit(), 700 * kMiB);
}

TEST_F(GovernorTest, TheLastFactsStandWhenTheyCanNoLongerBeRead) {
  ASSERT_OK(governor.set_wish(900 * kMiB));
  std::filesystem::remove(root / "proc/meminfo");
  governor.refresh();
  EXPECT_EQ(budget.limit(), 700 * kMiB);
  EXPECT_EQ(governor.ceiling(Want::kGrowth), 700 * kMiB);
}

}  // namespace
}  // namespace memx::test
