#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

using Compression = RuntimeTest;

memx_runtime_pressure_t pressure() {
  memx_runtime_pressure_t out;
  EXPECT_EQ(memx_runtime_get_pressure(&out), 0);
  return out;
}

TEST_F(Compression, ForceOverridesPinsAndCountsAllCompressedPages) {
  Data data = compressible(4 * kPage, 1);
  std::ranges::copy(random_bytes(kPage, 2), data.begin() + 3 * kPage);
  std::byte* memory =
      fill(tensor(data.size(), MEMX_TENSOR_ROLE_KV_CACHE, kHot | kSequential), data);
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, memory, 0, 1, kNoCompress), 0);
  EXPECT_EQ(force(memory), 3);
  EXPECT_EQ(force(memory), 3);
  EXPECT_EQ(residence(memory), "zzzR");
  EXPECT_EQ(page_info(memory, 0).tensor_flags, kSealed);
  EXPECT_EQ(page_info(memory, 1).tensor_flags, kSequential);
  EXPECT_EQ(accounts().hot_bytes_in_use + accounts().no_compress_bytes_in_use, 0);

  const auto now = stats();
  EXPECT_EQ(now.compressions, 3);
  EXPECT_EQ(now.kv_cache_compressed_pages, 3);
  EXPECT_EQ(now.compressed_pages, 3);
  EXPECT_EQ(now.resident_pages, 1);
  EXPECT_EQ(now.pool_used_bytes, info(memory).compressed_bytes);
  EXPECT_EQ(now.bytes_saved, 3 * kPage - now.pool_used_bytes);
  EXPECT_TRUE(holds(memory, data));
}

TEST_F(Compression, PlainMemoryIsPurgedAndSealedLaterButNotSealedNow) {
  const Data data = compressible(4 * kPage, 3);
  std::byte* purged = fill(plain(data.size()), data);
  uint64_t count = 7;
  EXPECT_THAT(memx_runtime_context_seal_range(ctx, purged, 0, 1, &count), Refuses(EINVAL, "role"));
  EXPECT_EQ(count, 0);
  ASSERT_EQ(memx_runtime_context_purge(ctx, purged), 0);
  EXPECT_EQ(residence(purged), "zzzz");
  EXPECT_EQ(info(purged).primary_codec + info(purged).tensor_codec_pages, 0);

  std::byte* later = fill(plain(data.size()), data);
  std::byte* doomed = fill(plain(data.size()), data);
  ASSERT_EQ(memx_runtime_context_seal_range_async(ctx, later, 0, data.size()), 0);
  EXPECT_EQ(info(later).tensor_flags, kSealed);
  ASSERT_EQ(memx_runtime_context_seal_range_async(ctx, doomed, 0, data.size()), 0);
  memx_runtime_free(doomed);
  count = 7;
  EXPECT_EQ(memx_runtime_seal_flush(&count), 0);
  EXPECT_EQ(count, 0);
  EXPECT_EQ(residence(later), "zzzz");
  EXPECT_TRUE(holds(purged, data) && holds(later, data));
}

TEST_F(Compression, EqualPagesShareACopyUntilTheirLastUserIsFreed) {
  const Data data = compressible(2 * kPage, 4);
  std::byte* first = sealed(data);
  const uint64_t stored = stats().pool_used_bytes;
  std::byte* second = sealed(data, MEMX_TENSOR_ROLE_WEIGHT);
  EXPECT_EQ(stats().dedup_hits, 2);
  EXPECT_EQ(stats().dedup_bytes_saved, stored);
  EXPECT_EQ(info(second).compressed_bytes, stored);
  memx_runtime_free(first);
  EXPECT_EQ(stats().pool_used_bytes, stored);
  memx_runtime_free(second);
  EXPECT_EQ(stats().pool_used_bytes, 0);
  EXPECT_EQ(stats().pool_reclaim_events, 2);
  EXPECT_EQ(stats().pool_reclaim_bytes, stored);
  uint64_t bytes = 7;
  EXPECT_EQ(memx_runtime_reclaim(&bytes), 0);
  EXPECT_EQ(bytes, 0);

  EXPECT_EQ(residence(sealed(Data(3 * kPage))), "zzz");
  EXPECT_EQ(stats().dedup_hits, 4);
}

TEST_F(Compression, CodecsAreReportedByFamilyAndRole) {
  std::vector<uint16_t> smooth(kPage / 2);
  for (size_t i = 0; i < smooth.size(); ++i) smooth[i] = static_cast<uint16_t>(0x3c00 + i / 8);
  std::byte* kv = tensor(kPage, describe(MEMX_TENSOR_ROLE_KV_CACHE, 0, MEMX_TENSOR_DTYPE_FP16));
  force(fill(kv, std::as_bytes(std::span(smooth))));
  EXPECT_EQ(info(kv).primary_codec, MEMX_RUNTIME_CODEC_TENSOR_FP16_DELTA_SPLIT);

  std::byte* sparse =
      tensor(kPage, describe(MEMX_TENSOR_ROLE_EMBEDDING, 0, MEMX_TENSOR_DTYPE_UINT8));
  sparse[100] = std::byte{1};
  force(sparse);
  EXPECT_EQ(info(sparse).primary_codec, MEMX_RUNTIME_CODEC_TENSOR_SPARSE_BYTE);

  const auto weight = info(sealed(bf16_weights(2 * kPage, 5)));
  EXPECT_EQ(weight.primary_codec, MEMX_RUNTIME_CODEC_TENSOR_EXP_PACK);
  EXPECT_EQ(weight.tensor_codec_pages, 2);
  const auto now = stats();
  EXPECT_THAT(
      (std::array{now.tensor_codec_pages, now.tensor_split_pages, now.tensor_delta_split_pages,
                  now.tensor_sparse_pages, now.tensor_exp_pack_pages, now.tensor_bitplane_pages,
                  now.weight_compressed_pages, now.kv_cache_compressed_pages}),
      testing::ElementsAre(4, 1, 1, 1, 2, 0, 2, 1));
  EXPECT_EQ(now.weight_bytes_saved, 2 * kPage - weight.compressed_bytes);
  EXPECT_EQ(now.tensor_codec_bytes_saved, now.bytes_saved);
}

TEST_F(Compression, RecompressionShrinksWeightsAndSkipsTheRest) {
  const Data data = bf16_weights(8 * kPage, 6);
  std::byte* weight = sealed(data);
  const uint64_t fast_size = info(weight).compressed_bytes;
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, weight, 0, 1, kHot | kSequential),
            0);
  const auto recompress = [&](void* ptr) {
    uint64_t pages = 0;
    check(memx_runtime_context_recompress_range(ctx, ptr, 0, info(ptr).size, &pages));
    return pages;
  };
  EXPECT_EQ(recompress(weight), 8);
  const uint64_t small_size = info(weight).compressed_bytes;
  EXPECT_LT(small_size, fast_size);
  EXPECT_EQ(info(weight).tensor_flags, kSealed | kSequential);
  EXPECT_EQ(recompress(sealed(data, MEMX_TENSOR_ROLE_KV_CACHE)), 0);
  EXPECT_EQ(recompress(sealed(compressible(kPage, 7))), 0);

  ASSERT_EQ(memx_runtime_recompress_begin(100), 0);
  std::byte* during = tensor(data.size(), MEMX_TENSOR_ROLE_WEIGHT, kHot);
  force(fill(during, data));
  EXPECT_EQ(info(during).compressed_bytes, small_size);
  ASSERT_EQ(memx_runtime_recompress_end(nullptr), 0);
  EXPECT_EQ(info(sealed(data)).compressed_bytes, fast_size);
  EXPECT_TRUE(holds(weight, data) && holds(during, data));
}

TEST_F(Compression, CompactionGivesHolesBack) {
  std::vector<std::byte*> parts(48);
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = sealed(bf16_weights(16 * kPage, i));
  const uint64_t full = counters().pool_bytes;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i % 4 != 0) memx_runtime_free(parts[i]);
  }
  uint64_t bytes = 0;
  ASSERT_EQ(memx_runtime_compact(&bytes), 0);
  // The pager may have got there first.
  EXPECT_LE(counters().pool_bytes + std::max<uint64_t>(bytes, 4 * kMiB), full);
  for (size_t i = 0; i < parts.size(); i += 4) {
    EXPECT_TRUE(holds(parts[i], bf16_weights(16 * kPage, i)));
  }
}

TEST_F(Compression, NoTrimLosesData) {
  const Data data = bf16_weights(4 * kMiB, 8);
  const Data noise = random_bytes(4 * kMiB, 9);
  std::byte* cold = sealed(data);
  std::byte* hot = fill(tensor(noise.size(), MEMX_TENSOR_ROLE_ACTIVATION), noise);
  for (const uint32_t flags : {0, 1, 7, 15, 31, 32, 255, 256, 519 + 1024, 519 + 4096, 519 + 8192}) {
    SCOPED_TRACE(flags);
    force(cold);
    ASSERT_EQ(memx_runtime_context_update_tensor_flags(ctx, hot, kHot), 0);
    const uint64_t before = counters().used_bytes;
    uint64_t bytes = 0;
    ASSERT_EQ(memx_runtime_trim(flags, &bytes), 0) << memx_last_error();
    EXPECT_LE(bytes, before);
    const bool everything = flags > 4096;
    EXPECT_EQ(info(hot).compressed_pages, everything ? noise.size() / kPage : 0);
    if (everything) {
      EXPECT_GE(bytes, noise.size());
    }
    if (everything || flags == 31) {
      EXPECT_EQ(stats().pool_used_bytes, 0);
    }
    EXPECT_EQ(info(cold).compressed_pages, data.size() / kPage);
    EXPECT_TRUE(holds(cold, data) && holds(hot, noise));
  }
}

TEST_F(Compression, ARaisedCursorShowsAsPressureButAdmitsAllocations) {
  const Data data = compressible(4 * kPage, 10);
  sealed(data);
  const auto before = pressure();
  EXPECT_EQ(before.pool_near_full, 0);
  EXPECT_EQ(before.virtual_used_bytes, data.size());
  EXPECT_EQ(before.virtual_used_bytes + before.virtual_free_bytes, before.virtual_capacity_bytes);
  EXPECT_EQ(memx_runtime_test_set_pool_cursor(before.pool_cursor_bytes - 1), EINVAL);
  EXPECT_EQ(memx_runtime_test_set_pool_cursor(before.pool_capacity_bytes + 1), EINVAL);
  ASSERT_EQ(memx_runtime_test_set_pool_cursor(divide_up(before.pool_capacity_bytes * 95, 100)), 0);

  const auto after = pressure();
  EXPECT_EQ(after.pool_pressure_percent, 95);
  EXPECT_EQ(after.pool_near_full, 1);
  EXPECT_EQ(after.pool_used_bytes, before.pool_used_bytes);
  EXPECT_EQ(after.pool_cursor_bytes + after.pool_headroom_bytes, after.pool_capacity_bytes);
  EXPECT_EQ(stats().pool_pressure_percent, 0);
  EXPECT_TRUE(holds(sealed(data), data));
  EXPECT_EQ(accounts().pressure_events, 0);
}

TEST_F(Compression, InfoDescribesARangeOrNothing) {
  std::byte* memory = sealed(compressible(3 * kPage, 11));
  memx_runtime_allocation_info_t out;
  ASSERT_EQ(memx_runtime_get_allocation_info_range(memory, kPage - 1, 2, &out), 0);
  EXPECT_THAT((std::array<uint64_t, 5>{out.size, out.page_count, out.compressed_pages,
                                       out.tensor_dtype, out.tensor_layout}),
              testing::ElementsAre(2, 2, 2, MEMX_TENSOR_DTYPE_BF16, MEMX_TENSOR_LAYOUT_ROW_MAJOR));
  EXPECT_EQ(out.managed, 1);
  EXPECT_EQ(memx_runtime_get_allocation_info(memory + 1, &out), ENOENT);
  EXPECT_TRUE(holds(&out, Data(sizeof out)));
  EXPECT_EQ(memx_runtime_get_allocation_info(this, &out), ENOENT);
  EXPECT_EQ(memx_runtime_get_allocation_info(nullptr, &out), EINVAL);
  EXPECT_EQ(memx_runtime_get_allocation_info(memory, nullptr), EINVAL);
  EXPECT_EQ(memx_runtime_get_allocation_info_range(memory, 0, 0, &out), EINVAL);
  EXPECT_EQ(memx_runtime_get_allocation_info_range(memory, 1, 3 * kPage, &out), EINVAL);
}

}  // namespace
}  // namespace memx::test
