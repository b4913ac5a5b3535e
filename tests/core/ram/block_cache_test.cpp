#include "core/ram/block_cache.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/mman.h>

#include <cstring>
#include <filesystem>
#include <random>
#include <thread>

#include "core/sys/memory.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"

namespace memx::test {
namespace {

bool is_mapped(std::byte* page) { return ::msync(page, 1, MS_ASYNC) == 0; }

/// Real pages, on a machine whose 64 GiB are all available until a test says otherwise.
class BlockCacheTest : public ::testing::Test {
 protected:
  BlockCacheTest() {
    set_available(64 * kGiB);
    create();
  }

  void create() {
    cache = must(BlockCache::create(MemoryProbe(root.path())));
    cache->set_limits(16 * kMiB, kGiB);
  }

  void put(std::string_view name, std::string_view contents) const {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    write_file(root / name, contents);
  }

  void set_available(uint64_t bytes) const {
    put("proc/meminfo", fmt::format("MemTotal: 67108864 kB\nMemAvailable: {} kB\n", bytes / kKiB));
  }

  std::byte* allocate(size_t size) const { return must(cache->allocate(size)); }

  /// Where a block was, that has now been freed.
  std::byte* freed(size_t size) const {
    std::byte* data = allocate(size);
    EXPECT_TRUE(cache->free(data));
    return data;
  }

  uint64_t cached() const { return cache->stats().cached_bytes; }

  ScratchDir root;
  std::unique_ptr<BlockCache> cache;
};

TEST(RamLimits, DefaultsFollowTheMachine) {
  const auto defaults = [](uint64_t usable, uint64_t physical) {
    return RamLimits::choose({}, {}, usable, physical);
  };
  EXPECT_EQ(defaults(10 * kGiB, 10 * kGiB), (RamLimits{512 * kMiB, 4 * kGiB + 512 * kMiB}));
  EXPECT_EQ(defaults(100 * kGiB, 100 * kGiB), (RamLimits{2 * kGiB, 12 * kGiB}));
  EXPECT_EQ(defaults(20 * kGiB, 100 * kGiB), (RamLimits{kGiB, 5 * kGiB}));
  EXPECT_EQ(defaults(2000 * kMiB, 100 * kGiB), (RamLimits{100 * kMiB, 600 * kMiB}));
  EXPECT_EQ(RamLimits::choose(kGiB, {}, 8 * kGiB, 8 * kGiB), (RamLimits{kGiB, 5 * kGiB}));
  EXPECT_EQ(RamLimits::choose(0, 0, kGiB, kGiB), (RamLimits{0, 0}));
  EXPECT_EQ(RamLimits::choose(UINT64_MAX - 1, {}, kGiB, kGiB).pressure_bytes, UINT64_MAX);
}

TEST_F(BlockCacheTest, AFreedBlockComesBackWithItsPages) {
  std::byte* first = allocate(3 * kMiB - 5);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first) % kFrameSize, 0U);
  EXPECT_EQ(cache->stats().live_bytes, 3 * kMiB);
  first[100] = std::byte{7};
  ASSERT_TRUE(cache->free(first));
  ASSERT_EQ(allocate(3 * kMiB), first);
  EXPECT_EQ(first[100], std::byte{7});
  EXPECT_EQ(cache->stats().hits, 1U);
  EXPECT_EQ(cache->stats().fresh, 1U);
}

TEST_F(BlockCacheTest, TheClosestFitServesAndLosesItsTail) {
  std::byte* five = allocate(5 * kMiB);
  std::byte* four = allocate(4 * kMiB);
  cache->free(four);
  cache->free(five);
  EXPECT_EQ(allocate(3 * kMiB + 512 * kKiB), four);
  EXPECT_TRUE(is_mapped(four + 3 * kMiB));
  EXPECT_FALSE(is_mapped(four + 3 * kMiB + 512 * kKiB));
  EXPECT_EQ(cache->stats().live_bytes, 3 * kMiB + 512 * kKiB);
  EXPECT_NE(allocate(3 * kMiB), five) << "too much of it would be lost";
  EXPECT_NE(allocate(6 * kMiB), five);
}

TEST_F(BlockCacheTest, TheOldestBlocksGoAtTheCap) {
  const std::array blocks = {allocate(6 * kMiB), allocate(6 * kMiB), allocate(6 * kMiB)};
  for (std::byte* block : blocks) cache->free(block);
  EXPECT_FALSE(is_mapped(blocks[0]));
  EXPECT_EQ(cached(), 12 * kMiB);

  EXPECT_FALSE(is_mapped(freed(17 * kMiB)));
  EXPECT_EQ(cached(), 12 * kMiB) << "a block that can never fit pushes none out";
  EXPECT_EQ(cache->stats().trims, 2U);
  EXPECT_EQ(cache->stats().released_bytes, 23 * kMiB);

  cache->set_limits(6 * kMiB, kGiB);
  EXPECT_FALSE(is_mapped(blocks[1]));
  EXPECT_TRUE(is_mapped(blocks[2]));
}

TEST_F(BlockCacheTest, ReleaseTakesOnlyFreedBlocks) {
  std::byte* live = allocate(kMiB);
  std::byte* gone = freed(2 * kMiB);
  EXPECT_EQ(cache->release(), 2 * kMiB);
  EXPECT_FALSE(is_mapped(gone));
  EXPECT_TRUE(is_mapped(live));
  EXPECT_EQ(cache->release(), 0U);
  EXPECT_EQ(cache->stats().releases, 1U);
  EXPECT_EQ(cache->stats().peak_bytes, 3 * kMiB);
  cache->reset_peak();
  EXPECT_EQ(cache->stats().peak_bytes, kMiB);
}

TEST_F(BlockCacheTest, NewPagesThatWouldCausePressureEmptyTheCache) {
  freed(kMiB);
  set_available(kGiB + 5 * kMiB);
  allocate(4 * kMiB);
  EXPECT_EQ(cached(), kMiB);
  allocate(6 * kMiB);
  EXPECT_EQ(cached(), 0U);
}

TEST_F(BlockCacheTest, NothingIsKeptWhilePressureLasts) {
  std::byte* block = allocate(4 * kMiB);
  freed(kMiB);
  set_available(kGiB - kMiB);
  std::this_thread::sleep_for(BlockCache::kReadingLife);
  cache->free(block);
  EXPECT_EQ(cached(), 0U);

  set_available(2 * kGiB);
  std::this_thread::sleep_for(BlockCache::kReadingLife);
  freed(kMiB);
  EXPECT_EQ(cached(), kMiB);
}

TEST_F(BlockCacheTest, ACgroupSetsTheDefaultsAndThePressure) {
  put("proc/self/cgroup", "0::/job\n");
  put("proc/self/mountinfo", "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
  put("cg/job/memory.max", std::to_string(200 * kMiB));
  put("cg/job/memory.current", "0");
  create();
  cache->set_limits({}, {});
  EXPECT_EQ(cache->limits(), (RamLimits{10 * kMiB, 60 * kMiB}));
  freed(kMiB);
  EXPECT_EQ(cached(), kMiB);
  put("cg/job/memory.current", std::to_string(150 * kMiB));
  allocate(2 * kMiB);
  EXPECT_EQ(cached(), 0U);
}

TEST_F(BlockCacheTest, UnreadableFactsCountAsPressure) {
  freed(kMiB);
  put("proc/meminfo", "");
  allocate(2 * kMiB);
  EXPECT_EQ(cached(), 0U);
  EXPECT_THAT(BlockCache::create(MemoryProbe(root.path())), FailsWith(EIO, "meminfo"));
}

TEST_F(BlockCacheTest, OnlyTheStartOfALiveBlockIsFreed) {
  std::byte* block = allocate(kMiB);
  EXPECT_FALSE(cache->free(block + sys::kernel_page_size()));
  EXPECT_FALSE(cache->free(&root));
  EXPECT_TRUE(cache->free(block));
  EXPECT_FALSE(cache->free(block));
  EXPECT_EQ(cached(), kMiB);
}

TEST_F(BlockCacheTest, ImpossibleSizesFail) {
  EXPECT_THAT(cache->allocate(SIZE_MAX), FailsWith(ENOMEM, "address space"));
  freed(kMiB);
  EXPECT_THAT(cache->allocate(size_t{1} << 56), FailsWith(ENOMEM, "cannot map"));
  EXPECT_EQ(cached(), 0U);
  EXPECT_EQ(cache->stats().live_bytes, 0U);
}

TEST_F(BlockCacheTest, SomeMappingsAreLeftToTheProcess) {
  std::byte* last = nullptr;
  for (size_t i = 0; i < BlockCache::kMostBlocks; ++i) last = allocate(1);
  EXPECT_THAT(cache->allocate(1), FailsWith(ENOMEM, "32768 blocks"));
  cache->free(last);
  EXPECT_OK(cache->allocate(kMiB));
  EXPECT_EQ(cache->ranges().size(), BlockCache::kMostBlocks);
}

TEST_F(BlockCacheTest, AnAdoptedBlockIsCountedAndGoesToItsOwner) {
  auto memory = std::make_shared<std::vector<std::byte>>(kMiB);
  const std::weak_ptr<void> watch = memory;
  const std::byte* data = memory->data();
  cache->adopt(*memory, memory);
  memory.reset();
  EXPECT_FALSE(watch.expired());
  EXPECT_EQ(cache->stats().live_bytes, kMiB);
  EXPECT_TRUE(cache->free(data));
  EXPECT_TRUE(watch.expired());
  EXPECT_TRUE(cache->ranges().empty());
}

RC_GTEST_FIXTURE_PROP(BlockCacheTest, BlocksNeverOverlapAndTheAccountsAddUp, ()) {
  std::vector<MutableBytes> live;
  for (int step = 0; step < 60; ++step) {
    if (live.empty() || *rc::gen::arbitrary<bool>()) {
      const size_t size = *rc::gen::resize(100, rc::gen::inRange<size_t>(1, 6 * kMiB));
      live.emplace_back(allocate(size), round_up(size, sys::kernel_page_size()));
    } else {
      std::swap(live[*rc::gen::inRange<size_t>(0, live.size())], live.back());
      RC_ASSERT(cache->free(live.back().data()));
      live.pop_back();
    }
    uint64_t live_bytes = 0, listed_bytes = 0;
    for (const MutableBytes block : live) {
      RC_ASSERT(is_mapped(&block.back() + 1 - sys::kernel_page_size()));
      live_bytes += block.size();
    }
    const std::byte* end = nullptr;
    for (const Bytes range : cache->ranges()) {
      RC_ASSERT_FALSE(std::less()(range.data(), end));
      end = range.data() + range.size();
      listed_bytes += range.size();
    }
    RC_ASSERT(cache->stats().live_bytes == live_bytes);
    RC_ASSERT(listed_bytes == live_bytes + cached());
    RC_ASSERT(cached() <= 16 * kMiB);
  }
}

TEST_F(BlockCacheTest, ThreadsKeepTheirOwnBytes) {
  const auto churn = [&](int mark) {
    std::mt19937 random(mark);
    for (int round = 0; round < 300; ++round) {
      const size_t size = 1 + random() % (256 * kKiB);
      std::byte* data = allocate(size);
      std::memset(data, mark, size);
      if (round % 50 == 0) cache->release();
      std::this_thread::yield();
      EXPECT_EQ(std::count(data, data + size, static_cast<std::byte>(mark)), size);
      EXPECT_TRUE(cache->free(data));
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int mark = 1; mark <= 4; ++mark) threads.emplace_back(churn, mark);
  }
  const BlockCache::Stats stats = cache->stats();
  EXPECT_EQ(stats.live_bytes, 0U);
  EXPECT_EQ(stats.hits + stats.fresh, 1200U);
}

}  // namespace
}  // namespace memx::test
