#include "uffd/table/region.h"

#include "tests/support/expect.h"
#include "tests/uffd/plain_kind.h"

namespace memx::test {
namespace {

struct Deaf : KeepPolicy::Listener {
  void moved(KeepPolicy::Entry& /*entry*/) override {}
};

// Each run is at least one mapping for the signal back end, and so is each gap.
TEST(Region, HalfOfA500GbModelIsKeptInFewRuns) {
  constexpr uint64_t kFrames = 500'000'000'000 / kFrameSize;
  constexpr uint64_t kMostRuns = 65530 / 8;
  Result<sys::Mapping> addresses =
      sys::Mapping::create(kFrames * kFrameSize, kFrameSize, sys::Mapping::Access::kNone);
  if (!addresses.ok()) GTEST_SKIP() << addresses.status().message();
  PlainKind kind;
  PagerMutex mutex;
  const Lock lock(mutex);
  Region region(1, kind, *std::move(addresses), nullptr, false, kMostRuns);
  Deaf listener;
  KeepPolicy policy(listener, true);
  policy.set_quotas(kFrames / 2, 0);
  for (uint64_t index = 0; index < kFrames; ++index) policy.miss(region.frame(index));

  uint64_t runs = 0;
  for (uint64_t index = 1; index < kFrames; ++index) {
    runs += region.frame(index).kept() != region.frame(index - 1).kept() ? 1 : 0;
  }
  EXPECT_FALSE(policy.has_room());
  EXPECT_LE(runs, kMostRuns);
  EXPECT_GE(runs, kMostRuns / 2);
}

}  // namespace
}  // namespace memx::test
