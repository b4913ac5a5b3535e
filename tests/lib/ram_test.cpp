// The memx_ram calls. The cache's policy is tested in core/ram.
#include <memx_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "tests/lib/fixtures.h"
#include "tests/support/fork_skips.h"

namespace memx::test {
namespace {

memx_ram_stats_t stats() {
  auto values = sized<memx_ram_stats_t>();
  EXPECT_OK(call(memx_ram_get_stats(&values)));
  return values;
}

std::byte* allocate(size_t size, uint32_t flags = 0) {
  void* data = nullptr;
  if (memx_ram_alloc(size, flags, &data) != 0) throw std::runtime_error(memx_last_error());
  return static_cast<std::byte*>(data);
}

/// Whether `body` returns true in a forked child, in time.
template <class Body>
bool in_child(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

class Ram : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(call(memx_ram_set_limits(64 * kMiB, 0))); }
  void TearDown() override {
    memx_ram_release();
    EXPECT_EQ(stats().live_bytes, 0U);
  }
};

TEST_F(Ram, OrdinaryBlocksStartNothing) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = threads();
  std::byte* block = allocate(4 * kMiB);
  EXPECT_OK(call(memx_ram_free(block)));
  EXPECT_EQ(allocate(4 * kMiB), block);
  EXPECT_OK(call(memx_ram_free(block)));
  EXPECT_EQ(memx_ram_release(), 4 * kMiB);
  EXPECT_EQ(threads(), before);
}

TEST_F(Ram, BadArgumentsAreNamed) {
  size_t count = 0;
  void* data = &count;
  memx_ram_stats_t unsized{};
  EXPECT_THAT(call(memx_ram_alloc(1, 0, nullptr)), FailsWith(EINVAL, "`out`"));
  EXPECT_THAT(call(memx_ram_alloc(1, 2, &data)), FailsWith(EINVAL, "flags"));
  EXPECT_EQ(data, nullptr);
  EXPECT_THAT(call(memx_ram_alloc(SIZE_MAX, 0, &data)), FailsWith(ENOMEM, "address space"));
  EXPECT_THAT(call(memx_ram_free(&count)), FailsWith(ENOENT, "no live block"));
  EXPECT_OK(call(memx_ram_free(nullptr)));
  EXPECT_THAT(call(memx_ram_get_stats(&unsized)), FailsWith(EINVAL, "struct_size"));
  EXPECT_THAT(call(memx_ram_ranges(nullptr, 1, &count)), FailsWith(EINVAL, "`ranges`"));
  EXPECT_THAT(call(memx_ram_ranges(nullptr, 0, nullptr)), FailsWith(EINVAL, "`count`"));
}

TEST_F(Ram, StatsAndRangesShowTheBlocks) {
  memx_ram_reset_peak();
  std::byte* live = allocate(kMiB);
  std::byte* freed = allocate(2 * kMiB);
  EXPECT_OK(call(memx_ram_free(freed)));
  EXPECT_EQ(stats().live_bytes, kMiB);
  EXPECT_EQ(stats().cached_bytes, 2 * kMiB);
  EXPECT_EQ(stats().peak_bytes, 3 * kMiB);
  EXPECT_EQ(stats().cache_limit_bytes, 64 * kMiB);

  std::array<memx_ram_range_t, 2> ranges{};
  size_t count = 0;
  EXPECT_OK(call(memx_ram_ranges(ranges.data(), 1, &count)));
  EXPECT_EQ(count, 2U);
  EXPECT_EQ(ranges[0].data, std::min(live, freed));
  EXPECT_EQ(ranges[1].data, nullptr);

  EXPECT_OK(call(memx_ram_set_limits(0, MEMX_RAM_DEFAULT)));
  EXPECT_EQ(stats().cached_bytes, 0U);
  EXPECT_GT(stats().pressure_bytes, 0U);
  EXPECT_OK(call(memx_ram_free(live)));
}

TEST_F(Ram, AChildForkedDuringChurnHasTheLiveBlocksAndAnEmptyCache) {
  std::byte* block = allocate(2 * kMiB);
  block[5] = std::byte{9};
  std::jthread churn([](const std::stop_token& stop) {
    while (!stop.stop_requested()) memx_ram_free(allocate(kMiB));
  });
  for (int round = 0; round < 40; ++round) {
    ASSERT_TRUE(in_child([&] {
      return stats().cached_bytes == 0 && std::exchange(block[5], {}) == std::byte{9} &&
             memx_ram_free(block) == 0 && allocate(2 * kMiB) == block;
    }));
  }
  EXPECT_OK(call(memx_ram_free(block)));
}

TEST_F(Ram, ManagedBlocksStayInTheBudgetAndOutliveAShutdown) {
  ASSERT_OK(call(memx_set_budget(16 * kMiB)));
  const std::vector<std::byte> weights = bf16_weights(32 * kMiB, 0);
  std::byte* block = allocate(weights.size(), MEMX_RAM_MANAGED);
  std::ranges::copy(weights, block);
  EXPECT_EQ(stats().live_bytes, weights.size());
  EXPECT_EQ(counters().managed_bytes, weights.size());
  EXPECT_LE(counters().resident_bytes, 16 * kMiB);
  EXPECT_OK(call(memx_hold(block, kMiB)));
  EXPECT_OK(call(memx_release(block, kMiB)));
  EXPECT_THAT(call(memx_sleep(block, kMiB, 2)), FailsWith(EINVAL, "not a depth of sleep"));

  memx_runtime_shutdown();
  EXPECT_TRUE(same({block, weights.size()}, weights));
  EXPECT_OK(call(memx_ram_free(block)));
  EXPECT_EQ(counters().managed_bytes, 0U);
  EXPECT_EQ(stats().cached_bytes, 0U);
}

TEST_F(Ram, ManagedBlocksAreHeldAndSleepAfterAShutdownAndARestart) {
  const std::vector<std::byte> weights = bf16_weights(4 * kMiB, 0);
  std::byte* block = allocate(weights.size(), MEMX_RAM_MANAGED);
  std::ranges::copy(weights, block);
  const auto use = [&] {
    EXPECT_OK(call(memx_sleep(block, weights.size(), MEMX_SLEEP_POOL)));
    EXPECT_LT(counters().resident_bytes, weights.size());
    EXPECT_OK(call(memx_wake(block, weights.size())));
    EXPECT_OK(call(memx_hold(block + kMiB, kMiB)));
    EXPECT_OK(call(memx_release(block + kMiB, kMiB)));
    EXPECT_OK(call(memx_wake(block + weights.size(), 0)));
    EXPECT_THAT(call(memx_hold(block + 1, weights.size())), FailsWith(EINVAL, "do not lie inside"));
    EXPECT_TRUE(same({block, weights.size()}, weights));
  };
  EXPECT_OK(call(memx_hold(block, kMiB)));
  memx_runtime_shutdown();
  EXPECT_OK(call(memx_release(block, kMiB)));
  use();
  std::byte* newer = allocate(kMiB, MEMX_RAM_MANAGED);
  use();

  EXPECT_OK(call(memx_ram_free(block)));
  EXPECT_THAT(call(memx_hold(block, 1)), FailsWith(EINVAL, "not inside a managed allocation"));
  EXPECT_OK(call(memx_ram_free(newer)));
}

TEST_F(Ram, AChildFreesManagedBlocksAndGetsNewOnes) {
  SKIP_FORK_UNDER_TSAN();
  std::byte* block = allocate(kMiB, MEMX_RAM_MANAGED);
  block[0] = std::byte{3};
  EXPECT_TRUE(in_child([&] {
    std::memset(allocate(kMiB, MEMX_RAM_MANAGED), 1, kMiB);
    return memx_ram_free(block) == 0;
  }));
  EXPECT_EQ(block[0], std::byte{3});
  EXPECT_OK(call(memx_ram_free(block)));
}

}  // namespace
}  // namespace memx::test
