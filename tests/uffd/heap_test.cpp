#include <fcntl.h>
#include <liburing.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "core/sys/descriptor.h"
#include "tests/support/seccomp.h"
#include "tests/uffd/pager_fixture.h"

namespace memx::test {
namespace {

using std::chrono::seconds;

class Heap : public PagerTest {};
MEMX_ON_ALL_PATHS(Heap);

void fill(Space& heap, Bytes bytes) { std::memcpy(heap.data(), bytes.data(), bytes.size()); }
uint64_t stored_pages(const Space& heap) { return heap.counters().stored_pages; }

TEST_P(Heap, NewMemoryIsZerosAlsoWhereOtherWasFreed) {
  start(64 * kMiB);
  const std::vector<std::byte> zeros(5 * kMiB);
  const PageRange pages = PageRange::covering(0, zeros.size());
  const auto heap = heap_of(zeros.size());
  // Pinned, so that the idle sweep causes no faults however slow the test is.
  ASSERT_OK(heap->pin(pages));
  EXPECT_TRUE(holds_bytes(heap->data(), zeros));
  fill(*heap, bf16_weights(zeros.size(), 1));
  EXPECT_EQ(heap->counters().faults, 0U);
  heap->compress({0, 200}, 0);
  heap->free(pages);
  EXPECT_EQ(pager->stats().resident_bytes + pager->stats().pool_bytes, 0U);
  heap->allocate(pages, {});
  EXPECT_TRUE(holds_bytes(heap->data(), zeros));
}

TEST_P(Heap, AnIsolatedTouchRestoresOnePage) {
  start(64 * kMiB);
  const std::vector<std::byte> data = bf16_weights(4 * kMiB, 2);
  const auto heap = heap_of(data.size());
  ASSERT_OK(heap->pin({0, 256}));
  fill(*heap, data);
  heap->compress({0, 256}, 0);
  ASSERT_EQ(stored_pages(*heap), 256U);
  EXPECT_EQ(touch(heap->data() + 77 * kPageSize + 5), data[77 * kPageSize + 5]);
  EXPECT_EQ(stored_pages(*heap), 255U);
  EXPECT_EQ(heap->summarize({77, 1}).pages, 0U);
  EXPECT_EQ(heap->counters().faults, 1U);
  EXPECT_TRUE(holds_bytes(heap->data(), data));
  EXPECT_LT(heap->counters().faults, 16U) << "a scan gets wider windows";
}

TEST_P(Heap, IdlePagesAreCompressedButNotPinnedOrIncompressibleOnes) {
  start(64 * kMiB, fake_clock);
  const auto heap = heap_of(30 * kPageSize);
  ASSERT_OK(heap->pin({0, 10}));
  fill(*heap, bf16_weights(30 * kPageSize, 3));
  std::byte* noise = heap->data() + 20 * kPageSize;
  std::memcpy(noise, random_bytes(10 * kPageSize, 4).data(), 10 * kPageSize);
  let_pass(std::chrono::milliseconds(400));
  EXPECT_EQ(stored_pages(*heap), 0U) << "it takes two looks";
  let_pass(seconds(1));
  EXPECT_EQ(heap->summarize({10, 10}).pages, 10U);
  EXPECT_EQ(stored_pages(*heap), 10U);

  std::memset(noise, 0, 10 * kPageSize);
  heap->unpin({0, 10});
  let_pass(seconds(1));
  EXPECT_EQ(stored_pages(*heap), 30U);
  EXPECT_GE(heap->counters().duplicates, 9U);
}

TEST_P(Heap, AHotPageDoesNotKeepItsNeighboursResident) {
  start(64 * kMiB, fake_clock);
  const auto heap = heap_of(kFrameSize);
  fill(*heap, bf16_weights(kFrameSize, 5));
  auto* counter = reinterpret_cast<volatile uint64_t*>(heap->data());
  uint64_t expected = *counter;
  let_pass(seconds(2), [&] {
    *counter = *counter + 1;
    ++expected;
  });
  EXPECT_EQ(heap->summarize({1, kPagesPerFrame - 1}).pages, kPagesPerFrame - 1);
  EXPECT_EQ(*counter, expected);
}

TEST_P(Heap, TheSweepBacksOffFromPagesThatComeStraightBack) {
  start(64 * kMiB, fake_clock);
  const auto heap = heap_of(kPageSize);
  fill(*heap, bf16_weights(kPageSize, 6));
  // Without backing off it would go twice a second, or ten times in all.
  let_pass(seconds(5), [&] { touch(heap->data()); });
  EXPECT_THAT(heap->counters().compressed.pages, testing::AllOf(testing::Ge(1U), testing::Le(5U)));
}

TEST_P(Heap, FourTimesTheBudgetComesBackAndIsWrittenOnce) {
  for (const uint64_t budget : {kMinimumBudget, 48 * kMiB}) {
    start(budget);
    const std::vector<std::byte> data = random_bytes(4 * budget, 7);
    const auto heap = heap_of(data.size());
    fill(*heap, data);
    for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(holds_bytes(heap->data(), data));
    // A slow writer can lose a frame that it has only begun to fill.
    EXPECT_LE(pager->stats().disk_written_bytes, data.size() * 110 / 100);
    expect_within_budget();
  }
}

TEST_P(Heap, PinnedPagesGoLastButGo) {
  start(24 * kMiB);
  const std::vector<std::byte> data = random_bytes(64 * kMiB, 8);
  const auto heap = heap_of(data.size());
  ASSERT_OK(heap->pin({0, 256}));
  fill(*heap, data);
  EXPECT_EQ(heap->summarize({0, 256}).pages, 0U);
  ASSERT_OK(heap->pin(PageRange::covering(0, data.size())));
  EXPECT_TRUE(holds_bytes(heap->data(), data));
  expect_within_budget();
}

TEST_P(Heap, WithTheDiskFullNothingIsLostAndAllocationIsRefused) {
  expect_in_child([&] {
    const rlimit small{4 * kMiB, RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    fake_clock.run();
    start(kMinimumBudget, fake_clock);
    const std::vector<std::byte> data = random_bytes(48 * kMiB, 9);
    const auto heap = heap_of(data.size());
    fill(*heap, data);
    EXPECT_TRUE(holds_bytes(heap->data(), data));
    EXPECT_THAT(pager->check_room(), FailsWith(ENOMEM, "MEMX_SPILL_DIR"));
    EXPECT_GT(pager->stats().overdrafts, 0U);

    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &unlimited), 0);
    let_pass(seconds(2));
    EXPECT_LE(pager->stats().used_bytes, kMinimumBudget);
    EXPECT_OK(pager->check_room());
    EXPECT_TRUE(holds_bytes(heap->data(), data));
  });
}

TEST_P(Heap, AHeldRangeTakesDirectReadsWhileAllElseIsEvicted) {
  start(kMinimumBudget);
  const std::vector<std::byte> data = bf16_weights(kMiB, 10);
  write_file(dir / "data", data);
  const auto heap = heap_of(8 * kMiB);
  const sys::Descriptor file(::open((dir / "data").c_str(), O_RDONLY | O_DIRECT));
  ASSERT_TRUE(file.valid());
  const std::jthread evictor([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) heap->compress({0, 512}, 0);
  });
  for (uint64_t first = 0; first < 400; first += 37) {
    ASSERT_OK(heap->hold({first, 64}));
    EXPECT_EQ(::pread(file.get(), heap->data() + first * kPageSize, kMiB, 0), ssize_t{kMiB});
    ASSERT_OK(heap->release({first, 64}));
    EXPECT_TRUE(holds_bytes(heap->data() + first * kPageSize, data));
  }
}

TEST_P(Heap, CopiesScatteredPagesIntoManagedMemoryAtTheBudget) {
  start(24 * kMiB);
  const std::vector<std::byte> data = bf16_weights(16 * kMiB, 12);
  const auto heap = heap_of(64 * kMiB);
  fill(*heap, data);
  // Each frame's pages end up in many segments.
  for (uint64_t first = 0; first < 16; ++first) {
    for (uint64_t page = first; page < 1024; page += 16) heap->compress({page, 1}, 0);
  }
  for (size_t copy = 1; copy < 4; ++copy) {
    ASSERT_OK(heap->read(0, {heap->data() + copy * data.size(), data.size()}));
  }
  for (size_t copy = 0; copy < 4; ++copy)
    EXPECT_TRUE(holds_bytes(heap->data() + copy * data.size(), data));
  expect_within_budget();
}

TEST_P(Heap, AScanOfIncompressiblePagesThatWereSpilledApartStaysWithinTheBudget) {
  start(48 * kMiB);
  const std::vector<std::byte> data = random_bytes(128 * kMiB, 14);
  const auto heap = heap_of(data.size());
  const size_t pages = data.size() / kPageSize;
  constexpr size_t kStride = 61;
  for (size_t step = 0; step < pages; ++step) {
    const size_t at = step * kStride % pages * kPageSize;
    std::memcpy(heap->data() + at, &data[at], kPageSize);
  }
  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(holds_bytes(heap->data(), data));
  expect_within_budget();
}

TEST_P(Heap, ManyWritersWithManyHandlersStayWithinTheBudget) {
  Settings many = settings(128 * kMiB);
  many.threads = 16;
  start(many);
  const std::vector<std::byte> data = random_bytes(32 * kMiB, 13);
  const auto heap = heap_of(16 * 24 * kMiB);
  on_threads(16, [&](size_t thread) {
    const Bytes own = Bytes(data).subspan(thread * 8, 24 * kMiB);
    std::memcpy(heap->data() + thread * own.size(), own.data(), own.size());
    EXPECT_TRUE(holds_bytes(heap->data() + thread * own.size(), own));
  });
  expect_within_budget();
}

TEST_P(Heap, APageThatADeviceHasPinnedDoesNotFixItsFrameInMemory) {
  start(64 * kMiB);
  const auto heap = heap_of(3 * kFrameSize);
  fill(*heap, bf16_weights(3 * kFrameSize, 14));
  ASSERT_OK(heap->hold({300, 1}));
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) GTEST_SKIP() << "pinning needs io_uring";
  const iovec pinned{heap->data() + 300 * kPageSize, kPageSize};
  EXPECT_EQ(io_uring_register_buffers(&ring, &pinned, 1), 0);
  heap->compress({0, 384}, 0);
  EXPECT_EQ(stored_pages(*heap), 383U);
  io_uring_queue_exit(&ring);
}

TEST_P(Heap, RecordsOfAllocationsCountAgainstTheBudget) {
  start(kMinimumBudget);
  const auto heap = must(pager->map_heap(100'000));
  uint64_t count = 0;
  while (count < 100'000 && pager->check_room().ok()) heap->allocate({count++, 1}, {});
  EXPECT_THAT(pager->check_room(), FailsWith(ENOMEM, "fewer and larger"));
  EXPECT_GT(count, 10'000U);
  while (count > 0) heap->free({--count, 1});
  EXPECT_OK(pager->check_room());
}

TEST_P(Heap, OnlyImportedPagesCountAsCompressions) {
  start(kMinimumBudget);
  const auto heap = heap_of(2 * kPageSize);
  const std::vector<std::byte> data = random_bytes(kPageSize, 15);
  ASSERT_OK(heap->adopt(0, {Codec::kRaw, data}, Space::Origin::kImported));
  ASSERT_OK(heap->adopt(1, {Codec::kRaw, data}, Space::Origin::kMoved));
  EXPECT_EQ(heap->counters().compressed.pages, 1U);
  EXPECT_TRUE(holds_bytes(heap->data() + kPageSize, data));
}

TEST_P(Heap, ReadAheadDoesNotUndoTheNextCompression) {
  start(128 * kMiB);
  const std::vector<std::byte> data = bf16_weights(8 * kMiB, 16);
  const auto heap = heap_of(data.size());
  fill(*heap, data);
  for (int round = 0; round < 50; ++round) {
    heap->compress({0, 512}, 0);
    ASSERT_EQ(heap->summarize({0, 512}).pages, 512U);
    // The last of these touches is the one that starts read-ahead.
    for (size_t page = 0; page <= 22; ++page) touch(heap->data() + page * kPageSize);
  }
}

TEST_P(Heap, CompactionReturnsMemory) {
  start(128 * kMiB);
  const std::vector<std::byte> data = bf16_weights(32 * kMiB, 11);
  const auto heap = must(pager->map_heap(4096));
  for (uint64_t page = 0; page < 2048; ++page)
    heap->allocate({page, 1}, {Element::kBf16, Role::kWeight});
  fill(*heap, data);
  heap->compress({0, 2048}, 0);
  const uint64_t before = pager->stats().pool_bytes;
  for (uint64_t page = 0; page < 2048; ++page) {
    if (page % 4 != 0) heap->free({page, 1});
  }
  pager->compact();
  EXPECT_LE(pager->stats().pool_bytes, before / 4 + kFrameSize);
  for (uint64_t at = 0; at < data.size(); at += 4 * kPageSize) {
    ASSERT_TRUE(holds_bytes(heap->data() + at, Bytes(data).subspan(at, kPageSize)));
  }
}

TEST_P(Heap, ATouchOfFreedMemoryEndsTheProcess) {
  const auto touch_freed = [&] {
    start(kMinimumBudget);
    const auto heap = heap_of(kPageSize);
    heap->free({0, 1});
    touch(heap->data());
  };
  EXPECT_DEATH(touch_freed(), "is not allocated");
}

TEST_P(Heap, DiscardingBehindItsBackEndsTheProcess) {
  if (uses_signals()) GTEST_SKIP() << "without userfaultfd the page just reads as zeros";
  const auto discard = [&] {
    start(kMinimumBudget);
    const auto heap = heap_of(kPageSize);
    ASSERT_OK(heap->hold({0, 1}));
    ::madvise(heap->data(), kPageSize, MADV_DONTNEED);
    touch(heap->data());
  };
  EXPECT_DEATH(discard(), "madvise");
}

}  // namespace
}  // namespace memx::test
