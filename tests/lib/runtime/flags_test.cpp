#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

using Flags = RuntimeTest;

TEST_F(Flags, AreReplacedOnEveryTouchedPageAndCountedExactly) {
  std::byte* memory = tensor(3 * kPage + 10);
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, memory, 3 * kPage - 1, 2, kHot), 0);
  EXPECT_EQ(heat(memory), "..HH");
  EXPECT_EQ(page_info(memory, 3).tensor_flags, kHot);
  EXPECT_EQ(info(memory).tensor_flags, kReadMostly);
  EXPECT_EQ(accounts().hot_bytes_in_use, kPage + 10);
  EXPECT_EQ(stats().hot_resident_bytes, 2 * kPage);

  ASSERT_EQ(memx_runtime_context_update_tensor_flags(ctx, memory, kNoCompress), 0);
  EXPECT_EQ(accounts().hot_bytes_in_use + stats().hot_resident_pages, 0);
  EXPECT_EQ(accounts().no_compress_bytes_in_use, 3 * kPage + 10);
  EXPECT_EQ(stats().no_compress_resident_pages, 4);
  EXPECT_THAT(memx_runtime_context_update_tensor_flags(ctx, plain(1), 0), Refuses(EINVAL, "role"));
}

TEST_F(Flags, PinningRestoresWithoutFaults) {
  const Data data = compressible(4 * kPage, 1);
  std::byte* memory = sealed(data);
  const uint64_t faults = stats().faults;
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, memory, kPage, 2 * kPage, kHot), 0);
  EXPECT_EQ(residence(memory), "zRRz");
  EXPECT_TRUE(holds(memory + kPage, Bytes(data).subspan(kPage, 2 * kPage)));
  EXPECT_EQ(stats().faults, faults);
  ASSERT_EQ(memx_runtime_mark_access_range(memory, 0, data.size()), 0);
  EXPECT_EQ(stats().prefetch_hits, 2);
}

TEST_F(Flags, OnlyUnpinnedPagesAreCompressedWhenIdle) {
  const Data data = compressible(4 * kPage, 2);
  std::byte* pinned = fill(tensor(data.size(), MEMX_TENSOR_ROLE_ACTIVATION), data);
  std::byte* noise = fill(plain(kPage), random_bytes(kPage, 3));
  std::byte* idle = fill(plain(data.size()), data);
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, pinned, 0, 1, 0), 0);
  EXPECT_TRUE(eventually([&] { return residence(idle) == "zzzz" && residence(pinned)[0] == 'z'; }));
  EXPECT_EQ(residence(pinned), "zRRR");
  EXPECT_EQ(residence(noise), "R");

  const uint64_t faults = stats().faults;
  EXPECT_EQ(idle[2 * kPage], data[2 * kPage]);
  EXPECT_EQ(residence(idle), "zzRz");
  EXPECT_EQ(stats().faults, faults + 1);
}

TEST_F(Flags, APrefetchIsOneRequestAndItsHitsCountOnce) {
  const Data data = compressible(10 * kPage, 4);
  std::byte* memory = fill(plain(data.size()), data);
  force(memory);
  const auto before = stats();
  ASSERT_EQ(memx_runtime_prefetch_range(memory, kPage, 8 * kPage), 0);
  EXPECT_EQ(residence(memory), "zRRRRRRRRz");
  for (int twice = 0; twice < 2; ++twice) {
    ASSERT_EQ(memx_runtime_context_mark_access_range(ctx, memory, 0, 4 * kPage), 0);
  }
  const auto after = stats();
  EXPECT_EQ(after.prefetch_count, before.prefetch_count + 1);
  EXPECT_EQ(after.prefetch_hits, before.prefetch_hits + 3);
  EXPECT_EQ(after.faults, before.faults);
  EXPECT_EQ(info(memory).tensor_flags, 0);
  EXPECT_TRUE(eventually([&] { return info(memory).compressed_pages == 10; }));
}

TEST_F(Flags, ALongPrefetchIsCarriedOutInFull) {
  constexpr size_t kPages = 600;
  std::byte* memory = sealed(compressible(kPages * kPage, 5));
  ASSERT_EQ(memx_runtime_context_prefetch_range(ctx, memory, 0, kPages * kPage), 0);
  EXPECT_EQ(page_info(memory, 7).compressed_pages, 0);
  // Hits, unlike residence, cannot be undone by the idle sweep.
  EXPECT_TRUE(eventually([&] {
    check(memx_runtime_mark_access_range(memory, 0, kPages * kPage));
    return stats().prefetch_hits == kPages;
  }));
  EXPECT_EQ(stats().prefetch_count, 1);
}

TEST_F(Flags, AKvWindowAppliesItsThreeRanges) {
  std::byte* memory = sealed(compressible(8 * kPage, 6), MEMX_TENSOR_ROLE_KV_CACHE);
  memx_runtime_kv_cache_window_t window{56,        0,         0, 4 * kPage, 3 * kPage,
                                        2 * kPage, 6 * kPage, 1, {}};
  ASSERT_EQ(memx_runtime_context_update_kv_cache_window(ctx, memory, &window), 0);
  EXPECT_EQ(residence(memory), "zzzRRzRz");
  EXPECT_EQ(page_info(memory, 2).tensor_flags, kSealed | kSequential);
  EXPECT_EQ(page_info(memory, 3).tensor_flags, kHot | kNoCompress | kSequential);
  EXPECT_EQ(page_info(memory, 6).tensor_flags, kSealed);
  EXPECT_GE(stats().prefetch_count, 1);

  window = {0, 0, 0, 4 * kPage, 7 * kPage, kPage, 0, 0, {}};
  ASSERT_EQ(memx_runtime_context_update_kv_cache_window(ctx, memory, &window), 0);
  EXPECT_EQ(heat(memory), "ccccHccH");
}

TEST_F(Flags, AWindowNeedsItsRoleAndIsAppliedWhollyOrNotAtAll) {
  std::byte* weight = tensor(2 * kPage);
  memx_runtime_weight_window_t window{0, 0, 0, kPage, kPage, kPage, kPage, kPage + 1, {}};
  EXPECT_EQ(memx_runtime_context_update_weight_window(ctx, weight, &window), EINVAL);
  EXPECT_EQ(heat(weight), "..");
  window.prefetch_length = 0;
  EXPECT_EQ(memx_runtime_context_update_weight_window(ctx, weight, &window), 0);
  EXPECT_EQ(page_info(weight, 0).tensor_flags, kSealed);
  EXPECT_EQ(page_info(weight, 1).tensor_flags, kHot | kNoCompress);

  std::byte* embedding = tensor(2 * kPage, MEMX_TENSOR_ROLE_EMBEDDING);
  EXPECT_THAT(memx_runtime_context_update_weight_window(ctx, embedding, &window),
              Refuses(EINVAL, "WEIGHT"));
  const memx_runtime_kv_cache_window_t kv{};
  EXPECT_EQ(memx_runtime_context_update_kv_cache_window(ctx, weight, &kv), EINVAL);
  EXPECT_EQ(memx_runtime_context_update_weight_window(ctx, weight, nullptr), EINVAL);
  window.struct_size = 55;
  EXPECT_EQ(memx_runtime_context_update_weight_window(ctx, weight, &window), EINVAL);
}

TEST_F(Flags, HeldPagesStayThroughSleepAndTheOthersComeBack) {
  const Data data = compressible(4 * kPage, 7);
  std::byte* memory = fill(tensor(data.size(), MEMX_TENSOR_ROLE_ACTIVATION), data);
  memx_runtime_context_t* other = nullptr;
  ASSERT_EQ(memx_runtime_context_create("other", &other), 0);
  const auto pinned = describe(MEMX_TENSOR_ROLE_ACTIVATION);
  std::byte* awake =
      fill(checked(memx_runtime_context_malloc_tensor(other, data.size(), &pinned)), data);

  ASSERT_EQ(memx_hold(memory + 2 * kPage - 1, 2), 0);
  for (const uint32_t depth : {MEMX_SLEEP_POOL, MEMX_SLEEP_DISK}) {
    ASSERT_EQ(memx_context_sleep(ctx, depth), 0) << memx_last_error();
    EXPECT_EQ(residence(memory), "zRRz");
    EXPECT_EQ(residence(awake), "RRRR");
    EXPECT_EQ(counters().spilled_bytes > 0, depth == MEMX_SLEEP_DISK);
    ASSERT_EQ(memx_context_wake(ctx), 0);
    EXPECT_EQ(residence(memory), "RRRR");
    EXPECT_TRUE(holds(memory, data));
  }
  EXPECT_EQ(memx_release(memory + 2 * kPage - 1, 2), 0);
  EXPECT_EQ(memx_release(memory + 2 * kPage - 1, 2), EINVAL);
  EXPECT_EQ(memx_hold(memory + data.size() - 1, 2), EINVAL);
  EXPECT_EQ(memx_hold(awake + data.size(), 0), 0);
  EXPECT_EQ(memx_hold(this, 1), EINVAL);
  EXPECT_EQ(memx_context_sleep(ctx, 2), EINVAL);
  memx_runtime_free(awake);
  EXPECT_EQ(memx_runtime_context_destroy(other), 0);
}

}  // namespace
}  // namespace memx::test
