#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include "uffd/policy/keep_policy.h"
#include "uffd/policy/shares.h"
#include "uffd/policy/starvation.h"
#include "uffd/table/page_mask.h"

namespace memx {
namespace {

/// Plays a trace as the pager would: the policy sees misses and touches of probed frames only.
class Cache : KeepPolicy::Listener {
 public:
  Cache(uint32_t frames, size_t kept, size_t pooled = 0) {
    for (uint32_t i = 0; i < frames; ++i) entries.emplace_back(i);
    policy.set_quotas(kept, pooled);
  }

  bool misses(size_t frame) {
    KeepPolicy::Entry& entry = entries[frame];
    const bool missing = !entry.kept();
    if (missing) policy.miss(entry);
    if (entry.probed()) policy.touch(entry);
    while (policy.take_probe() != nullptr) ++probes;
    return missing;
  }

  size_t scan(size_t first, size_t end) {
    size_t count = 0;
    for (size_t frame = first; frame < end; ++frame) count += misses(frame) ? 1 : 0;
    return count;
  }

  void moved(KeepPolicy::Entry&) override { ++moves; }

  std::deque<KeepPolicy::Entry> entries;
  KeepPolicy policy{*this, true};
  size_t probes = 0;
  size_t moves = 0;
};

TEST(KeepPolicy, ACyclicScanSettlesAndMissesOnlyWhatCannotFit) {
  EXPECT_TRUE(rc::check([] {
    const auto frames = *rc::gen::inRange<uint32_t>(20, 600);
    const auto kept = *rc::gen::inRange<size_t>(0, frames);
    const auto pooled = *rc::gen::inRange<size_t>(0, frames - kept);
    Cache cache(frames, kept, pooled);
    for (int pass = 0; pass < 4; ++pass) cache.scan(0, frames);
    cache.moves = 0;
    RC_ASSERT(cache.scan(0, frames) == frames - kept);
    RC_ASSERT(cache.policy.pooled_count() == pooled);
    RC_ASSERT(cache.moves == 0U);
  }));
}

TEST(KeepPolicy, MissesAreSpreadEvenly) {
  Cache cache(1000, 800);
  cache.scan(0, 1000);
  for (size_t first = 0; first < 1000; first += 50) {
    EXPECT_NEAR(static_cast<double>(cache.scan(first, first + 50)), 10, 2);
  }
}

TEST(KeepPolicy, WhatFitsIsNeverProbed) {
  Cache cache(100, 100);
  EXPECT_EQ(cache.scan(0, 100) + cache.scan(0, 100), 100U);
  EXPECT_EQ(cache.probes, 0U);
}

TEST(KeepPolicy, FollowsASwitchWithinThreePasses) {
  Cache cache(800, 450);
  for (int pass = 0; pass < 3; ++pass) cache.scan(0, 400);
  for (int pass = 0; pass < 2; ++pass) cache.scan(400, 800);
  EXPECT_LE(cache.scan(400, 800), 400U / 16);
  EXPECT_EQ(cache.scan(400, 800), 0U);
}

TEST(KeepPolicy, KeepsThePopularFramesOfASkewedLoad) {
  Cache cache(900, 300);
  cache.scan(0, 900);
  std::mt19937 random(1);
  size_t misses = 0;
  for (int i = 0; i < 40'000; ++i) {
    const bool missed = cache.misses(random() % 10 < 9 ? 700 + random() % 200 : random() % 700);
    misses += i >= 20'000 && missed ? 1 : 0;
  }
  // Knowing the popular frames in advance would give 8.6%.
  EXPECT_LT(misses, 20'000 * 12 / 100);
}

TEST(Shares, NeverPromiseMoreThanThereIs) {
  EXPECT_TRUE(rc::check([] {
    const auto size = [](uint64_t least, uint64_t most) {
      return *rc::gen::inRange(least, most) * kMiB;
    };
    const Demands demands{.available = size(4, 4096),
                          .readers = *rc::gen::inRange<size_t>(0, 300),
                          .lanes = *rc::gen::inRange<size_t>(0, 300),
                          .most_lanes = *rc::gen::inRange<size_t>(0, 300),
                          .depth = *rc::gen::inRange<size_t>(0, 1024),
                          .ring_against_waits = *rc::gen::inRange<size_t>(0, 20),
                          .look_back = *rc::gen::inRange<size_t>(0, 9),
                          .models = size(0, 8192),
                          .models_claim = size(0, 4096),
                          .owned = size(0, 4096),
                          .owned_streams = *rc::gen::arbitrary<bool>(),
                          .pooled_frames = *rc::gen::inRange<size_t>(0, 3000),
                          .pooled_frame_size = *rc::gen::inRange<uint64_t>(0, kFrameSize),
                          .disk_rate = static_cast<double>(size(0, 8000)),
                          .decode_rate = static_cast<double>(size(0, 30'000))};
    const Shares shares = divide_budget(demands);
    const uint64_t pooled =
        std::min(shares.pooled_frames, demands.pooled_frames) * demands.pooled_frame_size;
    RC_ASSERT(shares.ring + shares.kept_frames * kFrameSize + pooled +
                  std::min(demands.owned, shares.owned_limit) <=
              demands.available);
    for (const Reach reach : {shares.in_heaps, shares.in_models}) {
      RC_ASSERT(reach.window_pages >= 1U && reach.window_pages <= kPagesPerFrame);
    }
    RC_ASSERT(shares.behind <= shares.ring / 2);
  }));
}

TEST(Shares, ASlowDiskGetsALargerPoolAndAModelThatFitsNone) {
  Demands demands{.available = 800 * kMiB,
                  .readers = 1,
                  .models = 1000 * kMiB,
                  .pooled_frame_size = kFrameSize * 2 / 3,
                  .disk_rate = 4e9,
                  .decode_rate = 8e9};
  const size_t with_fast_disk = divide_budget(demands).pooled_frames;
  demands.disk_rate = 0.5e9;
  EXPECT_GT(divide_budget(demands).pooled_frames, 2 * with_fast_disk);
  demands.disk_utilization = 0.5;
  EXPECT_EQ(divide_budget(demands).pooled_frames, 0U) << "nothing waits for the disk";
  demands.disk_utilization = 1;
  demands.models = 790 * kMiB;
  EXPECT_EQ(divide_budget(demands).pooled_frames, 0U);
  EXPECT_GE(divide_budget(demands).kept_frames, 395U);
}

TEST(Shares, TheRingGrowsWithBandwidthTimesLatencyButNotBeyondATenthOfWhatIsMissing) {
  EXPECT_EQ(depth_for(0, 0), kUsualDepth);
  EXPECT_EQ(depth_for(4e9, 500e-6), kUsualDepth);
  Demands demands{.available = 64 * kGiB, .depth = depth_for(25e9, 4e-3), .models = 128 * kGiB};
  EXPECT_GE(divide_budget(demands).in_models.read_ahead * kFrameSize, 2 * 25e9 * 4e-3);
  demands.models = 65 * kGiB;
  EXPECT_LE(divide_budget(demands).ring, kGiB / 10);
}

TEST(Starvation, TheRingGrowsOnlyWhileReadersMostlyWait) {
  using std::chrono::milliseconds;
  Starvation starvation;
  const size_t least = starvation.frames();
  uint64_t misses = 0;
  Duration waited{};
  Time now;
  const auto run = [&](int waiting_percent) {
    for (int i = 0; i < 1000; ++i) {
      starvation.note(++misses, waited += milliseconds(waiting_percent), now += milliseconds(100));
    }
    return starvation.frames();
  };
  EXPECT_EQ(run(30), least);
  EXPECT_GT(run(80), 3 * least);
  EXPECT_EQ(run(30), least);
}

TEST(PageMask, RunsCoverExactlyItsPages) {
  EXPECT_TRUE(rc::check([] {
    const auto pages = *rc::gen::container<std::set<size_t>>(
        rc::gen::resize(100, rc::gen::inRange<size_t>(0, kPagesPerFrame)));
    PageMask mask;
    for (const size_t page : pages) mask |= PageMask::only(page);
    std::set<size_t> seen;
    for (PageMask rest = mask; rest.any(); rest -= rest.first_run(5)) {
      const PageMask run = rest.first_run(5);
      RC_ASSERT(run == PageMask::between(run.first(), run.first() + run.count()));
      for (const size_t page : run) seen.insert(page);
    }
    RC_ASSERT(seen == pages && mask.count() == pages.size());
  }));
  EXPECT_EQ(PageMask::of({100, 200}, 1), PageMask::all());
  EXPECT_EQ(PageMask::of({100, 200}, 2), PageMask::between(0, 44));
}

}  // namespace
}  // namespace memx
