#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

constexpr uint32_t kWantHot = MEMX_WS_FLAG_HOT;
constexpr uint32_t kPrefetch = MEMX_WS_FLAG_PREFETCH;
constexpr uint32_t kRetire = MEMX_WS_FLAG_RETIRE;
constexpr uint32_t kRetireNow = MEMX_WS_FLAG_RETIRE | MEMX_WS_FLAG_RETIRE_SYNC;

class WorkingSets : public RuntimeTest {
 protected:
  /// One intent, in pages.
  int intend(void* ptr, size_t first, size_t count, uint32_t flags = kWantHot,
             uint32_t priority = 0, size_t ahead = 0) {
    const memx_runtime_ws_intent_t intent{
        0, flags, ptr, first * kPage, count * kPage, ahead * kPage, priority, 0};
    return memx_runtime_context_apply_ws(ctx, &intent, 1);
  }
};

TEST_F(WorkingSets, ASlidingWindowCoolsOrRetiresWhatItLeaves) {
  const Data data = compressible(8 * kPage, 1);
  std::byte* memory = sealed(data);
  ASSERT_EQ(memx_runtime_context_ws_advance(ctx, memory, 0, 3 * kPage, kPage, 0), 0);
  EXPECT_EQ(residence(memory), "RRRRzzzz");
  EXPECT_EQ(info(memory).tensor_flags, kHot | kReadMostly);
  EXPECT_EQ(stats().prefetch_hits, 3);
  ASSERT_EQ(intend(memory, 1, 1), 0);
  EXPECT_EQ(heat(memory), "HHHccccc");
  ASSERT_EQ(intend(memory, 2, 3), 0);
  EXPECT_EQ(heat(memory), "ccHHHccc");
  ASSERT_EQ(intend(memory, 4, 100, kWantHot | kRetireNow), 0);
  EXPECT_EQ(heat(memory), "ccccHHHH");
  EXPECT_EQ(residence(memory).substr(2), "zzRRRR");
  EXPECT_TRUE(holds(memory, data));
}

TEST_F(WorkingSets, RetireAndPrefetchAloneActOnTheRangeItself) {
  std::byte* memory = sealed(compressible(6 * kPage, 2));
  ASSERT_EQ(intend(memory, 3, 3, kPrefetch, 0, 2), 0);
  EXPECT_EQ(residence(memory), "zzzRRz");
  ASSERT_EQ(intend(memory, 0, 2), 0);
  ASSERT_EQ(intend(memory, 1, 5, kRetire | kPrefetch), 0);
  ASSERT_EQ(memx_runtime_seal_flush(nullptr), 0);
  EXPECT_EQ(residence(memory), "Rzzzzz");
  ASSERT_EQ(intend(memory, 0, 6, MEMX_WS_FLAG_RETIRE_SYNC), 0);
  EXPECT_EQ(heat(memory), "Hccccc");
}

TEST_F(WorkingSets, OnlyBackgroundRetiringAndPrefetchingTakePlainMemory) {
  std::byte* memory = plain(kPage);
  EXPECT_THAT(intend(memory, 0, 1), Refuses(EINVAL, "role"));
  EXPECT_EQ(intend(memory, 0, 1, kRetire | MEMX_WS_FLAG_NO_ASYNC), EINVAL);
  EXPECT_EQ(memx_runtime_context_ws_close(ctx, memory, 0), EINVAL);
  EXPECT_EQ(intend(memory, 0, 1, kRetire), 0);
  EXPECT_EQ(intend(memory, 0, 1, kPrefetch), 0);
}

TEST_F(WorkingSets, IntentsApplyInOrderUpToTheFirstError) {
  std::byte* parts[] = {tensor(kPage), tensor(kPage), tensor(kPage), tensor(kPage)};
  const memx_runtime_ws_intent_t intents[] = {{47, kWantHot, parts[0], 0, 1, 0, 0, 0},
                                              {48, 0, parts[1], 0, 1, 0, 0, 0},
                                              {48, kWantHot, parts[2], 0, 1, 0, 0, 0},
                                              {48, kWantHot, parts[2], kPage, 1, 0, 0, 0},
                                              {48, kWantHot, parts[3], 0, 1, 0, 0, 0}};
  EXPECT_THAT(memx_runtime_context_apply_ws(ctx, intents, 5), Refuses(EINVAL, "intent 3"));
  EXPECT_EQ(heat(parts[0]) + heat(parts[1]) + heat(parts[2]) + heat(parts[3]), "..H.");
  EXPECT_EQ(memx_runtime_context_apply_ws(ctx, nullptr, 5), 0);
}

TEST_F(WorkingSets, TheHotBudgetCoolsTheLowestPriorityThenTheOldest) {
  std::byte* parts[] = {tensor(2 * kPage), tensor(2 * kPage), tensor(2 * kPage), tensor(9 * kPage)};
  const auto first_three = [&] { return heat(parts[0]) + heat(parts[1]) + heat(parts[2]); };
  ASSERT_EQ(memx_runtime_context_begin_epoch(ctx, 99, 4 * kPage), 0);
  for (int i = 0; i < 3; ++i) ASSERT_EQ(intend(parts[i], 0, 2, kWantHot, 1), 0);
  EXPECT_EQ(first_three(), "ccHHHH");
  ASSERT_EQ(intend(parts[0], 0, 2, kWantHot, 0), 0);
  EXPECT_EQ(first_three(), "ccHHHH");
  ASSERT_EQ(intend(parts[1], 0, 2, kWantHot, 5), 0);
  ASSERT_EQ(intend(parts[0], 0, 2, kWantHot, 1), 0);
  EXPECT_EQ(first_three(), "HHHHcc");
  ASSERT_EQ(intend(parts[3], 1, 7, kWantHot, 9), 0);
  EXPECT_EQ(first_three() + heat(parts[3]), "cccccc.HHHHccc.");
  EXPECT_EQ(accounts().hot_bytes_in_use, 4 * kPage);
  ASSERT_EQ(memx_runtime_context_begin_epoch(ctx, MEMX_EPOCH_FINAL, kPage), 0);
  EXPECT_EQ(accounts().hot_bytes_in_use, 0);
}

TEST_F(WorkingSets, AnEphemeralWindowEndsAtTheNextIntent) {
  std::byte* brief = tensor(3 * kPage);
  std::byte* other = tensor(kPage);
  ASSERT_EQ(intend(brief, 0, 3, kWantHot | MEMX_WS_FLAG_EPHEMERAL), 0);
  ASSERT_EQ(intend(brief, 1, 1, kWantHot | MEMX_WS_FLAG_EPHEMERAL), 0);
  EXPECT_EQ(heat(brief), "cHc");
  ASSERT_EQ(intend(other, 0, 1, kPrefetch), 0);
  EXPECT_EQ(heat(brief), "ccc");
}

TEST_F(WorkingSets, AWindowGoesWithItsAllocation) {
  ASSERT_EQ(memx_runtime_context_begin_epoch(ctx, MEMX_EPOCH_INFER, 2 * kPage), 0);
  std::byte* old = tensor(2 * kPage);
  ASSERT_EQ(intend(old, 0, 2, kWantHot | MEMX_WS_FLAG_EPHEMERAL, 9), 0);
  memx_runtime_free(old);
  ASSERT_EQ(tensor(2 * kPage, MEMX_TENSOR_ROLE_ACTIVATION), old);
  std::byte* other = tensor(2 * kPage);
  ASSERT_EQ(intend(other, 0, 2), 0);
  EXPECT_EQ(heat(other), "HH");
  ASSERT_EQ(memx_runtime_context_end_epoch(ctx, 1), 0);
  EXPECT_EQ(heat(old) + heat(other), "HHcc");
}

TEST_F(WorkingSets, AWindowFollowsARealloc) {
  ASSERT_EQ(memx_runtime_context_begin_epoch(ctx, MEMX_EPOCH_INFER, 2 * kPage), 0);
  std::byte* cache = tensor(2 * kPage, MEMX_TENSOR_ROLE_KV_CACHE);
  ASSERT_EQ(intend(cache, 0, 2), 0);
  cache = checked(memx_runtime_realloc(cache, 4 * kPage));
  ASSERT_EQ(intend(cache, 2, 2, kWantHot | MEMX_WS_FLAG_EPHEMERAL), 0);
  EXPECT_EQ(heat(cache), "ccHH");

  cache = checked(memx_runtime_realloc(cache, 3 * kPage));
  EXPECT_EQ(heat(cache), "ccH");
  ASSERT_EQ(intend(cache, 0, 1, kPrefetch), 0);
  EXPECT_EQ(heat(cache), "ccc");
  EXPECT_EQ(accounts().hot_bytes_in_use, 0);
}

TEST_F(WorkingSets, ClosingTakesTheWindowOrElseEverything) {
  const Data data = compressible(4 * kPage, 3);
  std::byte* memory = fill(tensor(data.size(), MEMX_TENSOR_ROLE_ACTIVATION), data);
  ASSERT_EQ(intend(memory, 1, 1), 0);
  ASSERT_EQ(memx_runtime_context_ws_close(ctx, memory, 0), 0);
  EXPECT_EQ(heat(memory), "HcHH");
  ASSERT_EQ(intend(memory, 1, 1), 0);
  ASSERT_EQ(memx_runtime_context_end_epoch(ctx, 0), 0);
  EXPECT_EQ(heat(memory), "HHHH");
  ASSERT_EQ(memx_runtime_context_ws_close(ctx, memory, kRetireNow), 0);
  EXPECT_EQ(heat(memory) + residence(memory), "cccczzzz");
}

TEST_F(WorkingSets, ATileKeepsEveryRowOfWidelySpacedRowsHot) {
  constexpr size_t kRows = 300;
  const auto rows_of = [](const std::string& row) {
    std::string all;
    for (size_t i = 0; i < kRows; ++i) all += row;
    return all;
  };
  std::byte* memory = sealed(compressible(kRows * 4 * kPage, 4));
  constexpr size_t kCols = kPage / 2;
  auto tile = tile_of(memory, kRows + 5, 4 * kCols, 2, 0, kCols);
  tile.prefetch_cols = kCols;
  ASSERT_EQ(memx_runtime_context_ws_tile(ctx, &tile), 0);
  EXPECT_EQ(heat(memory), rows_of("Hccc"));
  EXPECT_TRUE(eventually([&] {
    check(memx_runtime_mark_access_range(memory, 0, kRows * 4 * kPage));
    return stats().prefetch_hits == 2 * kRows;
  }));

  tile = tile_of(memory, kRows, 4 * kCols, 2, 2 * kCols - 1, SIZE_MAX, kWantHot | kRetireNow);
  tile.retire_col_count = 2 * kCols;
  ASSERT_EQ(memx_runtime_context_ws_tile(ctx, &tile), 0);
  EXPECT_EQ(heat(memory), rows_of("cHHH"));
  EXPECT_EQ(residence(memory), rows_of("zRRR"));
}

TEST_F(WorkingSets, TilesAreChecked) {
  std::byte* memory = tensor(2 * kPage);
  const auto apply = [&](memx_runtime_ws_tile_t tile) {
    return memx_runtime_context_ws_tile(ctx, &tile);
  };
  EXPECT_EQ(apply(tile_of(memory, 0, 8, 2, 0, 8)), 0);
  EXPECT_EQ(apply(tile_of(memory, 8, 8, 0, 0, 8)), 0);
  EXPECT_EQ(apply(tile_of(memory, 8, 8, 2, 8, 8)), 0);
  EXPECT_THAT(apply(tile_of(memory, SIZE_MAX / 2, 8, 2, 0, 8)), Refuses(EINVAL, "overflow"));
  EXPECT_EQ(apply(tile_of(nullptr, 8, 8, 2, 0, 8)), EINVAL);
  EXPECT_EQ(apply({79, 0, memory, 8, 8, 2, 0, 8, 0, 0, 0}), EINVAL);
  EXPECT_EQ(memx_runtime_context_ws_tile(ctx, nullptr), EINVAL);
  EXPECT_EQ(heat(memory), "..");
}

}  // namespace
}  // namespace memx::test
