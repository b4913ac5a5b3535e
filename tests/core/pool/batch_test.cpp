#include "core/pool/batch.h"

#include <pthread.h>

#include <thread>

#include "tests/core/pool/fixtures.h"

namespace {
thread_local size_t locks_taken = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
extern "C" int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  ++locks_taken;
  return __real_pthread_mutex_lock(mutex);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace memx::test {
namespace {

using Kind = Pool::Kind;

class BatchTest : public testing::Test {
 protected:
  void TearDown() override { pool.audit(); }

  static std::vector<Page> frame_of(uint64_t first_seed, size_t size = 11'000) {
    std::vector<Page> pages;
    pages.reserve(kPagesPerFrame);
    for (size_t i = 0; i < kPagesPerFrame; ++i)
      pages.push_back({first_seed + i, size + i % 7 * 16});
    return pages;
  }

  static void add(Pool::Batch& batch, std::span<const Page> pages) {
    for (const Page& page : pages) ASSERT_TRUE(batch.add({Codec::kLz4, page.bytes()}));
  }

  /// Returns how many were duplicates.
  static size_t finish(Pool::Batch& batch, std::vector<Page>& pages) {
    const std::vector<Pool::Stored> stored = batch.finish();
    for (size_t i = 0; i < pages.size(); ++i) pages[i].id = stored.at(i).id;
    return std::ranges::count_if(stored, &Pool::Stored::duplicate);
  }

  size_t store(std::vector<Page>& pages, Kind kind = Kind::kOwned) {
    Pool::Batch batch(pool, kind, Node{0}, pages.size());
    add(batch, pages);
    return finish(batch, pages);
  }

  void expect_intact(const std::vector<Page>& pages) {
    const Pool::Lease lease = pool.open(ids_of(pages));
    for (size_t i = 0; i < pages.size(); ++i) {
      ASSERT_TRUE(pages[i].equals(std::get<EncodedPage>(lease.place(i)))) << pages[i].seed;
    }
  }

  MappedSource source;
  Pool pool{source, 1};
};

TEST_F(BatchTest, AFrameTakesTheLockTwiceAndOnceMoreWhereASegmentEnds) {
  for (const Kind kind : {Kind::kOwned, Kind::kCache}) {
    std::vector<Page> first = frame_of(0);
    std::vector<Page> second = frame_of(1000);
    locks_taken = 0;
    store(first, kind);
    EXPECT_EQ(std::exchange(locks_taken, 0), 2U);
    store(second, kind);
    EXPECT_EQ(std::exchange(locks_taken, 0), 3U);
    EXPECT_EQ(pool.describe(ids_of(second)).back().size, second.back().size);
    EXPECT_EQ(locks_taken, 1U);
    expect_intact(first);
    expect_intact(second);
    EXPECT_EQ(pool.stats().hole_bytes, 0U);
  }
}

TEST_F(BatchTest, DuplicatesOfOldAndOfNewPagesLeaveNoHoles) {
  std::vector<Page> old = frame_of(0, 4000);
  store(old);
  std::vector<Page> mixed = frame_of(1000, 4000);
  for (size_t i = 0; i + 3 < mixed.size(); i += 4) {
    mixed[i] = old[i];
    mixed[i + 2] = mixed[i + 1];
    mixed[i + 3] = old[i];
  }
  EXPECT_EQ(store(mixed), 96U);
  EXPECT_EQ(pool.stats().hole_bytes, 0U);
  pool.release(ids_of(old));
  expect_intact(mixed);
  pool.release(ids_of(mixed));
  EXPECT_EQ(source.held, 0U);
}

TEST_F(BatchTest, BatchesThatOverlapShareASegmentAndWasteLittle) {
  std::vector<Page> first = frame_of(0, 4000);
  std::vector<Page> second = frame_of(1000, 4000);
  Pool::Batch slow(pool, Kind::kOwned, Node{0}, first.size());
  add(slow, first);
  store(second);
  pool.audit();
  finish(slow, first);
  expect_intact(first);
  expect_intact(second);
  EXPECT_EQ(source.held, 1U);
  EXPECT_LT(pool.stats().hole_bytes, kPageSize);
}

TEST_F(BatchTest, ASpillWaitsForTheBatchAndTakesItsPages) {
  std::vector<Page> pages = frame_of(0);
  Pool::Batch batch(pool, Kind::kOwned, Node{0}, pages.size());
  add(batch, pages);
  std::vector<Pool::Outgoing> outgoing;
  std::jthread spiller([&] { outgoing = pool.begin_spill(1); });
  while (pool.spillable_segments() > 0) std::this_thread::yield();
  finish(batch, pages);
  spiller.join();
  ASSERT_EQ(outgoing.size(), 1U);
  const Bytes last = std::get<EncodedPage>(lease_on(pool, pages.back().id).place(0)).bytes;
  EXPECT_EQ(outgoing[0].offset, 0U);
  EXPECT_GE(outgoing[0].bytes.data() + outgoing[0].bytes.size(), last.data() + last.size());
  pool.abort_spill(outgoing[0].segment);
}

TEST_F(BatchTest, KeepsWhatCameBeforeARefusalAndDropsWhatIsNotFinished) {
  source.limit = 1;
  std::vector<Page> old = put_pages(pool, kPagesPerFrame - 1);
  std::vector<Page> fits{{1000}};
  {
    Pool::Batch batch(pool, Kind::kOwned, Node{0}, 2);
    add(batch, fits);
    EXPECT_FALSE(batch.add({Codec::kLz4, Page{1001}.bytes()}));
    finish(batch, fits);
  }
  expect_intact(fits);
  source.limit = SIZE_MAX;
  pool.release(ids_of(fits));
  {
    Pool::Batch dropped(pool, Kind::kOwned, Node{0}, kPagesPerFrame);
    add(dropped, frame_of(2000));
  }
  pool.release(ids_of(old));
  EXPECT_EQ(source.held, 0U);
}

TEST_F(BatchTest, ManyThreadsStoreReleaseAndCompact) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (size_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      std::vector<Page> kept;
      for (size_t round = 0; round < 40; ++round) {
        // Many are the same as another thread's, and the first misleads as to the sizes.
        std::vector<Page> pages = frame_of((round + thread) % 5 * 56, 3000);
        pages[0].size = round % 2 == 0 ? kPageSize : 8;
        store(pages);
        pool.compact(90, 1);
        expect_intact(kept);
        pool.release(ids_of(std::exchange(kept, pages)));
      }
      pool.audit();
      pool.release(ids_of(kept));
    });
  }
  threads.clear();
  EXPECT_EQ(source.held, 0U);
}

}  // namespace
}  // namespace memx::test
