#include <sys/mman.h>

#include <atomic>

#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

using Malloc = RuntimeTest;

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

uintptr_t address(const void* ptr) { return reinterpret_cast<uintptr_t>(ptr); }

TEST_F(Malloc, AllocationsFollowEachOtherInWholePages) {
  std::byte* empty = plain(0);
  std::byte* second = plain(kPage + 1);
  EXPECT_EQ(address(empty) % kPage, 0);
  EXPECT_EQ(second, empty + kPage);
  EXPECT_EQ(memx_runtime_calloc(3, 5), second + 2 * kPage);
  EXPECT_EQ(info(empty).size, 1);
  EXPECT_EQ(info(second).page_count, 2);
  EXPECT_EQ(accounts().bytes_in_use, kPage + 2);
  EXPECT_EQ(stats().virtual_bytes, 4 * kPage);
}

TEST_F(Malloc, FreedAddressesMergeAndComeBackAsZeros) {
  const Data data = compressible(2 * kPage, 1);
  std::byte* parts[] = {sealed(data), fill(plain(2 * kPage), data), sealed(data)};
  plain(1);
  for (const int index : {0, 2, 1}) memx_runtime_context_free(ctx, parts[index]);
  std::byte* whole = plain(6 * kPage);
  EXPECT_EQ(whole, parts[0]);
  EXPECT_TRUE(holds(whole, Data(6 * kPage)));
}

TEST_F(Malloc, TheQuotaCountsRequestedBytes) {
  ASSERT_EQ(memx_runtime_context_set_quota(ctx, 1000), 0);
  std::byte* first = plain(600);
  plain(400);
  EXPECT_THAT(error_of(memx_runtime_context_malloc(ctx, 1)), Refuses(ENOMEM, "quota of 1000"));
  memx_runtime_free(first);
  ASSERT_EQ(memx_runtime_context_set_quota(ctx, 10), 0);
  EXPECT_EQ(error_of(memx_runtime_context_calloc(ctx, 1, 1)), ENOMEM);
  uint64_t quota = 0;
  EXPECT_EQ(memx_runtime_context_get_quota(ctx, &quota), 0);
  EXPECT_EQ(quota, 10);
  EXPECT_EQ(memx_runtime_context_get_quota(ctx, nullptr), EINVAL);
  const auto now = accounts();
  EXPECT_THAT(
      (std::array{now.bytes_in_use, now.peak_bytes_in_use, now.allocations_live,
                  now.allocations_total, now.allocation_failures_quota, now.pressure_events}),
      testing::ElementsAre(400, 1000, 1, 2, 2, 0));
}

TEST_F(Malloc, HugeSizesFailWithoutWrapping) {
  for (const size_t size : {SIZE_MAX, SIZE_MAX - kPage, stats().total_pages * kPage + 1}) {
    EXPECT_THAT(error_of(memx_runtime_context_malloc(ctx, size)), Refuses(ENOMEM, "addresses"));
  }
  EXPECT_EQ(accounts().pressure_events, 3);
  EXPECT_THAT(error_of(memx_runtime_calloc(SIZE_MAX / 2, 4)), Refuses(ENOMEM, "overflow"));
  EXPECT_EQ(accounts().peak_bytes_in_use + accounts().allocations_total, 0);
}

TEST_F(Malloc, AlignsToAnyPowerOfTwo) {
  plain(1);
  for (size_t alignment = 8; alignment <= kGiB; alignment *= 8) {
    void* memory = nullptr;
    ASSERT_EQ(memx_runtime_context_posix_memalign(ctx, &memory, alignment, 100), 0);
    EXPECT_EQ(address(memory) % alignment, 0);
    EXPECT_EQ(address(checked(memx_runtime_aligned_alloc(alignment, 100))) % alignment, 0);
  }
  void* untouched = this;
  for (const size_t bad : {0, 4, 24}) {
    EXPECT_EQ(memx_runtime_posix_memalign(&untouched, bad, 1), EINVAL);
    EXPECT_EQ(error_of(memx_runtime_context_aligned_alloc(ctx, bad, 1)), EINVAL);
  }
  EXPECT_EQ(memx_runtime_posix_memalign(&untouched, size_t{1} << 63, 1), ENOMEM);
  EXPECT_EQ(untouched, this);
  EXPECT_EQ(memx_runtime_posix_memalign(nullptr, 8, 1), EINVAL);
}

TEST_F(Malloc, FreeIgnoresWhatIsNotItsToFree) {
  std::byte* mine = tensor(100, MEMX_TENSOR_ROLE_UNKNOWN, kHot);
  void* unowned = memx_runtime_malloc(1);
  void* system = std::malloc(10);
  for (void* ptr : {static_cast<void*>(mine + 1), unowned, system, static_cast<void*>(nullptr)}) {
    memx_runtime_context_free(ctx, ptr);
  }
  memx_runtime_context_free(nullptr, mine);
  memx_runtime_free(mine + 1);
  memx_runtime_free(nullptr);
  memx_runtime_free(system);
  EXPECT_EQ(stats().virtual_bytes, 2 * kPage);
  EXPECT_EQ(accounts().tensor_allocations_live, 1);

  memx_runtime_free(mine);
  memx_runtime_free(mine);
  const auto now = accounts();
  EXPECT_EQ(now.bytes_in_use + now.allocations_live + now.tensor_allocations_live +
                now.tensor_bytes_in_use + now.hot_bytes_in_use + stats().hot_resident_pages,
            0);
}

TEST_F(Malloc, ReallocKeepsBytesFlagsOwnerAndDescriptor) {
  Data data = compressible(3 * kPage + 100, 2);
  std::byte* memory = sealed(data, MEMX_TENSOR_ROLE_KV_CACHE);
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, memory, kPage, 1, kHot), 0);
  memory = checked(memx_runtime_realloc(memory, 6 * kPage));
  EXPECT_EQ(heat(memory), "cHcc..");
  EXPECT_EQ(residence(memory).substr(0, 3), "zRz");
  EXPECT_EQ(accounts().kv_cache_bytes_in_use, 6 * kPage);
  EXPECT_EQ(accounts().hot_bytes_in_use, kPage);
  data.resize(6 * kPage);
  EXPECT_TRUE(holds(memory, data));

  memory = checked(memx_runtime_context_realloc(ctx, memory, 10));
  memory = checked(memx_runtime_context_realloc(ctx, memory, kPage));
  data.resize(10);
  data.resize(kPage);
  EXPECT_TRUE(holds(memory, data));
  EXPECT_EQ(accounts().allocations_live, 1);
  EXPECT_EQ(stats().virtual_bytes, kPage);
}

[[gnu::no_sanitize_thread]] void touch(const volatile std::byte* page) {
  [[maybe_unused]] const std::byte seen = *page;
}

// The touch stands for a fault that is served only after its addresses have been freed and reused.
TEST_F(Malloc, ReallocSurvivesALateFaultOnItsNewAddresses) {
  const Data data = compressible(32 * kMiB, 4);
  for (int round = 0; round < 5; ++round) {
    std::byte* memory = sealed(data);
    std::byte* expected = memory + data.size();
    std::atomic<bool> watching = false;
    std::atomic<bool> done = false;
    std::thread toucher([&] {
      watching = true;
      while (!done && stats().virtual_bytes <= 2 * data.size()) std::this_thread::yield();
      if (!done) touch(expected + data.size() - 1);
    });
    while (!watching) std::this_thread::yield();
    void* moved = memx_runtime_realloc(memory, data.size() + 1);
    done = true;
    toucher.join();
    ASSERT_EQ(moved, expected) << memx_last_error();
    EXPECT_TRUE(holds(moved, data));
    memx_runtime_free(moved);
  }
}

TEST_F(Malloc, ReallocNeedsQuotaOnlyForTheNewSize) {
  ASSERT_EQ(memx_runtime_context_set_quota(ctx, 1000), 0);
  const Data data = random_bytes(700, 3);
  std::byte* memory = fill(checked(memx_runtime_context_realloc(ctx, nullptr, 700)), data);
  EXPECT_EQ(error_of(memx_runtime_context_realloc(ctx, memory, 1001)), ENOMEM);
  memory = checked(memx_runtime_context_realloc(ctx, memory, 1000));
  EXPECT_TRUE(holds(memory, data));
  EXPECT_EQ(accounts().peak_bytes_in_use, 1000);

  void* unowned = memx_runtime_realloc(nullptr, 1);
  EXPECT_EQ(error_of(memx_runtime_context_realloc(ctx, unowned, 0)), EINVAL);
  EXPECT_EQ(memx_runtime_owns_pointer(unowned), 1);
  EXPECT_EQ(error_of(memx_runtime_realloc(this, 1)), EINVAL);
  EXPECT_EQ(memx_runtime_context_realloc(ctx, memory, 0), nullptr);
  EXPECT_EQ(accounts().allocations_live, 0);
}

TEST_F(Malloc, MmapServesOnlyPrivateAnonymousMemory) {
  const auto refusal = [](void* addr, size_t length, int prot, int flags, int fd) {
    return memx_runtime_mmap(addr, length, prot, flags, fd, 0) == MAP_FAILED ? errno : 0;
  };
  EXPECT_EQ(refusal(this, 1, PROT_READ, kAnonymous, -1), ENOMEM);
  EXPECT_EQ(refusal(nullptr, 1, PROT_EXEC, kAnonymous, -1), ENOMEM);
  EXPECT_EQ(refusal(nullptr, 1, PROT_READ, kAnonymous, 0), ENOMEM);
  for (const int flags : {MAP_PRIVATE, MAP_SHARED | MAP_ANONYMOUS, kAnonymous | MAP_FIXED}) {
    EXPECT_EQ(refusal(nullptr, 1, PROT_READ, flags, -1), ENOMEM);
  }
  EXPECT_EQ(refusal(nullptr, 0, PROT_READ, kAnonymous, -1), EINVAL);

  void* memory = memx_runtime_context_mmap(ctx, nullptr, 3 * kPage, PROT_NONE, kAnonymous, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  std::memset(memory, 1, 3 * kPage);
  EXPECT_EQ(accounts().bytes_in_use, 3 * kPage);
  EXPECT_EQ(memx_runtime_context_munmap(ctx, memory, 1), 0);
  EXPECT_EQ(accounts().bytes_in_use, 0);
}

TEST_F(Malloc, MunmapTakesAnyAllocationAndForwardsTheRest) {
  std::byte* memory = plain(2 * kPage);
  EXPECT_EQ(memx_runtime_munmap(memory + kPage, kPage), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(memx_runtime_munmap(memory, 0), 0);
  EXPECT_EQ(accounts().allocations_live, 0);

  void* foreign = ::mmap(nullptr, kPage, PROT_READ, kAnonymous, -1, 0);
  EXPECT_EQ(memx_runtime_context_munmap(ctx, foreign, kPage), EINVAL);
  EXPECT_EQ(memx_runtime_munmap(foreign, 0), -1);
  EXPECT_EQ(::msync(foreign, kPage, MS_ASYNC), 0);
  EXPECT_EQ(memx_runtime_munmap(foreign, kPage), 0);
  EXPECT_EQ(::msync(foreign, kPage, MS_ASYNC), -1);
}

TEST_F(Malloc, RolesAddTheirFlags) {
  constexpr uint32_t kUnknownBit = 1U << 20;
  const uint32_t cases[][3] = {
      {MEMX_TENSOR_ROLE_WEIGHT, 0, kReadMostly},
      {MEMX_TENSOR_ROLE_WEIGHT, kHot, kHot},
      {MEMX_TENSOR_ROLE_EMBEDDING, kCold, kSealed},
      {MEMX_TENSOR_ROLE_KV_CACHE, 0, kSequential},
      {MEMX_TENSOR_ROLE_KV_CACHE, kNoCompress, kNoCompress},
      {MEMX_TENSOR_ROLE_ACTIVATION, 0, kHot},
      {MEMX_TENSOR_ROLE_ACTIVATION, kCold, kCold},
      {MEMX_TENSOR_ROLE_TEMPORARY, kUnknownBit, kUnknownBit},
  };
  for (const auto& [role, given, expected] : cases) {
    const auto made = info(tensor(10, role, given));
    EXPECT_EQ(made.tensor_flags, expected) << role;
    EXPECT_EQ(made.tensor_role, role);
  }
  const auto now = accounts();
  EXPECT_THAT(
      (std::array{now.tensor_bytes_in_use, now.weight_bytes_in_use, now.kv_cache_bytes_in_use,
                  now.hot_bytes_in_use, now.no_compress_bytes_in_use}),
      testing::ElementsAre(80, 20, 20, 20, 10));
}

TEST_F(Malloc, DescriptorsAreCheckedButNotAgainstTheSize) {
  using Desc = memx_runtime_tensor_desc_t;
  const auto with = [&](uint32_t Desc::* field, uint32_t value) {
    Desc desc = describe(MEMX_TENSOR_ROLE_WEIGHT);
    desc.rank = 1;
    desc.shape[0] = 12345;
    desc.*field = value;
    return error_of(memx_runtime_context_malloc_tensor(ctx, 1, &desc));
  };
  EXPECT_EQ(with(&Desc::struct_size, 0), 0);
  EXPECT_EQ(with(&Desc::struct_size, 96), 0);
  EXPECT_THAT(with(&Desc::struct_size, 95), Refuses(EINVAL, "struct_size"));
  EXPECT_THAT(with(&Desc::role, 6), Refuses(EINVAL, "role"));
  EXPECT_THAT(with(&Desc::dtype, 7), Refuses(EINVAL, "dtype"));
  EXPECT_THAT(with(&Desc::layout, 5), Refuses(EINVAL, "layout"));
  EXPECT_THAT(with(&Desc::rank, 5), Refuses(EINVAL, "rank"));
  EXPECT_EQ(error_of(memx_runtime_context_malloc_tensor(ctx, 1, nullptr)), EINVAL);
}

}  // namespace
}  // namespace memx::test
