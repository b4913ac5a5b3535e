#include <sys/wait.h>
#include <unistd.h>

#include "tests/lib/runtime/fixture.h"
#include "tests/support/fork_skips.h"

namespace memx::test {
namespace {

using Lifecycle = RuntimeTest;

TEST_F(Lifecycle, OneShutdownUndoesAnyNumberOfInits) {
  EXPECT_EQ(memx_runtime_init(), 0);
  EXPECT_EQ(memx_runtime_init(), 0);
  EXPECT_EQ(memx_runtime_is_active(), 1);
  memx_runtime_shutdown();
  EXPECT_EQ(memx_runtime_is_active(), 0);
  memx_runtime_shutdown();
  EXPECT_EQ(memx_runtime_is_active(), 0);
}

TEST_F(Lifecycle, MaintenanceCallsStartNothing) {
  memx_runtime_shutdown();
  memx_runtime_stats_t all;
  memx_runtime_pressure_t pressure;
  std::memset(&all, 0xff, sizeof all);
  std::memset(&pressure, 0xff, sizeof pressure);
  EXPECT_THAT(memx_runtime_get_stats(&all), Refuses(ENOENT, "not running"));
  EXPECT_EQ(memx_runtime_get_pressure(&pressure), ENOENT);
  EXPECT_TRUE(holds(&all, Data(sizeof all)) && holds(&pressure, Data(sizeof pressure)));
  const ScratchDir dir;
  for (const int code :
       {memx_runtime_reclaim(nullptr), memx_runtime_compact(nullptr), memx_runtime_trim(1, nullptr),
        memx_runtime_recompress_begin(6), memx_runtime_recompress_end(nullptr),
        memx_runtime_seal_flush(nullptr), memx_runtime_test_set_pool_cursor(0),
        memx_runtime_capsule_export(dir.path().c_str(), nullptr)}) {
    EXPECT_EQ(code, ENOENT);
  }
  EXPECT_EQ(memx_runtime_is_active(), 0);
}

TEST_F(Lifecycle, ShutdownEmptiesContextsAndARestartCountsFromZero) {
  std::byte* old = sealed(compressible(4 * kPage, 1));
  tensor(kPage, MEMX_TENSOR_ROLE_ACTIVATION);
  ASSERT_EQ(memx_runtime_context_ws_advance(ctx, old, 0, kPage, 0, 0), 0);
  memx_runtime_shutdown();
  EXPECT_EQ(memx_runtime_owns_pointer(old), 0);
  memx_runtime_free(old);
  EXPECT_EQ(accounts().allocations_live + accounts().bytes_in_use + accounts().hot_bytes_in_use, 0);
  EXPECT_EQ(accounts().allocations_total, 2);
  EXPECT_EQ(memx_runtime_context_set_quota(ctx, kMiB), 0);

  plain(1);
  const memx_runtime_stats_t now = stats();
  EXPECT_EQ(now.running, 1);
  EXPECT_EQ(now.compressions + now.pool_used_bytes + now.pool_reclaim_events +
                now.pool_reclaim_bytes + now.hot_resident_pages,
            0);
}

TEST_F(Lifecycle, OwnsOnlyBytesOfLiveAllocations) {
  std::byte* memory = plain(2 * kPage);
  EXPECT_EQ(memx_runtime_owns_pointer(memory), 1);
  EXPECT_EQ(memx_runtime_owns_pointer(memory + 2 * kPage - 1), 1);
  EXPECT_EQ(memx_runtime_owns_pointer(memory + 2 * kPage), 0);
  EXPECT_EQ(memx_runtime_owns_pointer(nullptr), 0);
  EXPECT_EQ(memx_runtime_owns_pointer(this), 0);
  memx_runtime_free(memory);
  EXPECT_EQ(memx_runtime_owns_pointer(memory), 0);
}

TEST_F(Lifecycle, AContextIsBusyWhileItOwnsMemoryAndInvalidOnceDestroyed) {
  memx_runtime_context_t* other = nullptr;
  EXPECT_EQ(memx_runtime_context_create("x", nullptr), EINVAL);
  ASSERT_EQ(memx_runtime_context_create(nullptr, &other), 0);
  void* memory = memx_runtime_context_malloc(other, 1);
  EXPECT_THAT(memx_runtime_context_destroy(other), Refuses(EBUSY, "free them first"));
  memx_runtime_context_free(other, memory);
  EXPECT_EQ(memx_runtime_context_destroy(other), 0);

  memx_runtime_context_t* later = nullptr;
  ASSERT_EQ(memx_runtime_context_create("later", &later), 0);
  uint64_t quota = 0;
  for (memx_runtime_context_t* bad : {other, static_cast<memx_runtime_context_t*>(nullptr)}) {
    EXPECT_EQ(memx_runtime_context_destroy(bad), EINVAL);
    EXPECT_EQ(memx_runtime_context_get_quota(bad, &quota), EINVAL);
    EXPECT_EQ(memx_runtime_context_begin_epoch(bad, 0, 0), EINVAL);
    EXPECT_EQ(error_of(memx_runtime_context_malloc(bad, 1)), EINVAL);
  }
  EXPECT_EQ(memx_runtime_context_destroy(later), 0);
}

TEST_F(Lifecycle, AForkedChildHasItsOwnCopyOfTheRuntime) {
  SKIP_FORK_UNDER_TSAN();
  const Data data = compressible(kPage, 2);
  std::byte* memory = sealed(data);
  const ScratchDir dir;
  ASSERT_EQ(memx_runtime_capsule_export(dir.path().c_str(), nullptr), 0);
  Data page(kPage);
  const pid_t child = ::fork();
  if (child == 0) {
    bool good = holds(memory, data) && memx_runtime_is_active() == 1 &&
                memx_runtime_context_purge(ctx, memory) == 0 && memx_runtime_malloc(1) != nullptr;
    memx_runtime_shutdown();
    good = good && memx_runtime_capsule_materialize(0, page.data(), kPage) == 0 && page == data;
    ::_exit(good ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(::waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(holds(memory, data));
}

/// One call with a pointer, an offset and a length, and its row of the table of errors.
struct Row {
  const char* name;
  int (*call)(memx_runtime_context_t*, void*, size_t, size_t);
  int foreign;
  int past_the_end;
  bool empty_needs_owner = false;
};

constexpr Row kRows[] = {
    {"prefetch",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_prefetch_range(c, p, o, n);
     },
     ENOENT, EINVAL},
    {"mark_access",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_mark_access_range(c, p, o, n);
     },
     ENOENT, EINVAL},
    {"seal_async", memx_runtime_context_seal_range_async, ENOENT, EINVAL},
    {"flags",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_update_tensor_flags_range(c, p, o, n, 0);
     },
     EINVAL, EINVAL},
    {"force",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_force_compress_range(c, p, o, n, nullptr);
     },
     EINVAL, EINVAL},
    {"seal",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_seal_range(c, p, o, n, nullptr);
     },
     EINVAL, EINVAL},
    {"recompress",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_recompress_range(c, p, o, n, nullptr);
     },
     EINVAL, EINVAL},
    {"window",
     [](auto* c, void* p, size_t o, size_t n) {
       const memx_runtime_weight_window_t window{0, 0, o, n, 0, 0, 0, 0, {}};
       return memx_runtime_context_update_weight_window(c, p, &window);
     },
     EINVAL, EINVAL, true},
    {"advance",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_ws_advance(c, p, o, n, 0, 0);
     },
     EINVAL, 0, true},
    {"materialize",
     [](auto* c, void* p, size_t o, size_t n) {
       Data out(kPage);
       return memx_runtime_context_materialize_range(c, p, o, n, out.data(), n, 0);
     },
     EINVAL, 0},
    {"materialize_prefetch",
     [](auto* c, void* p, size_t o, size_t n) {
       return memx_runtime_context_materialize_prefetch_range(c, p, o, n, 0);
     },
     EINVAL, 0},
};

TEST_F(Lifecycle, EveryRangeCallChecksItsArguments) {
  std::byte* mine = tensor(100);
  void* unowned = memx_runtime_malloc(100);
  std::byte* freed = tensor(100);
  memx_runtime_free(freed);
  int foreign = 0;
  for (const Row& row : kRows) {
    SCOPED_TRACE(row.name);
    EXPECT_EQ(row.call(ctx, mine, 0, 100), 0);
    EXPECT_THAT(row.call(nullptr, mine, 0, 1), Refuses(EINVAL, "context"));
    EXPECT_THAT(row.call(ctx, nullptr, 0, 1), Refuses(EINVAL, "null"));
    EXPECT_THAT(row.call(ctx, &foreign, 0, 1), Refuses(row.foreign, "not managed"));
    EXPECT_THAT(row.call(ctx, freed, 0, 1), Refuses(EINVAL, "freed"));
    EXPECT_THAT(row.call(ctx, mine + 1, 0, 1), Refuses(EINVAL, "pass its start"));
    EXPECT_THAT(row.call(ctx, unowned, 0, 1), Refuses(EINVAL, "does not belong"));
    EXPECT_EQ(row.call(ctx, mine, SIZE_MAX, 0), 0);
    EXPECT_EQ(row.call(ctx, unowned, 0, 0), row.empty_needs_owner ? EINVAL : 0);
    EXPECT_EQ(row.call(ctx, mine, 50, 51), row.past_the_end);
    EXPECT_EQ(row.call(ctx, mine, 50, SIZE_MAX), row.past_the_end);
  }
}

}  // namespace
}  // namespace memx::test
