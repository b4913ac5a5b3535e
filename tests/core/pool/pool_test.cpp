#include "tests/core/pool/fixtures.h"

namespace memx::test {
namespace {

using Kind = Pool::Kind;

class PoolTest : public testing::Test {
 protected:
  void TearDown() override { pool.audit(); }

  void expect_intact(const std::vector<Page>& pages) {
    for (const Page& page : pages) {
      ASSERT_TRUE(page.equals(std::get<EncodedPage>(lease_on(pool, page.id).place(0))))
          << page.seed;
    }
  }

  MappedSource source;
  Pool pool{source, 2};
};

TEST_F(PoolTest, StoresAlignedPagesAndReturnsEmptySegments) {
  std::vector<Page> pages = put_pages(pool, 500, 10'001);
  expect_intact(pages);
  const auto second = std::get<EncodedPage>(lease_on(pool, pages[1].id).place(0));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(second.bytes.data()) % kFrameSize, 10'016U);
  EXPECT_EQ(info_of(pool, pages[1].id).size, 10'001U);
  EXPECT_EQ(pool.stats().owned_bytes, 500 * 10'001U);
  EXPECT_EQ(pool.stats().owned_segment_bytes, 3 * kFrameSize);

  release_if(pool, pages, [](uint64_t) { return true; });
  EXPECT_EQ(source.held, 0U);
  EXPECT_EQ(pool.stats().released_copies, 500U);
  EXPECT_EQ(pool.stats().released_bytes, 500 * 10'001U);
}

TEST_F(PoolTest, SharesOnlyOwnedPagesOfOneNode) {
  Page page;
  const BlobId first = page.put(pool)->id;
  EXPECT_TRUE(page.put(pool)->duplicate);
  EXPECT_EQ(page.id, first);
  EXPECT_FALSE(page.put(pool, Kind::kOwned, Node{1})->duplicate);
  EXPECT_FALSE(page.put(pool, Kind::kCache)->duplicate);
  EXPECT_FALSE(page.put(pool, Kind::kCache)->duplicate);
  EXPECT_EQ(source.held, 3U);
  EXPECT_EQ(pool.stats().cache_bytes, 2 * kPageSize);
  EXPECT_EQ(pool.spillable_segments(), 2U);

  release(pool, first);
  EXPECT_EQ(pool.stats().released_copies, 0U);
  release(pool, first);
  EXPECT_EQ(pool.stats().released_copies, 1U);
}

TEST_F(PoolTest, EqualHashesAreNotEnough) {
  Pool colliding(source, 1, [](Bytes) -> uint64_t { return 7; });
  std::vector<std::byte> bytes = random_bytes(1000, 1);
  const auto put = [&](Codec codec, size_t size) {
    return *colliding.put({codec, Bytes(bytes).first(size)}, Kind::kOwned, Node{0});
  };
  const BlobId first = put(Codec::kLz4, 1000).id;
  EXPECT_FALSE(put(Codec::kZstd, 1000).duplicate);
  EXPECT_FALSE(put(Codec::kLz4, 999).duplicate);
  bytes.back() ^= std::byte{1};
  EXPECT_FALSE(put(Codec::kLz4, 1000).duplicate);
  bytes.back() ^= std::byte{1};
  EXPECT_EQ(put(Codec::kLz4, 1000).id, first);
  colliding.audit();
}

TEST_F(PoolTest, ZeroPagesNeedNoMemory) {
  source.limit = 0;
  const Pool::Stored first = *pool.put({}, Kind::kOwned, Node{0});
  const Pool::Stored second = *pool.put({}, Kind::kOwned, Node{1});
  EXPECT_NE(first.id, BlobId::kNone);
  EXPECT_FALSE(first.duplicate);
  EXPECT_TRUE(second.duplicate);
  EXPECT_EQ(std::get<EncodedPage>(lease_on(pool, first.id).place(0)).codec, Codec::kZero);
  EXPECT_TRUE(pool.begin_spill(1).empty());
  pool.release(std::array{first.id, BlobId::kNone, second.id});
  EXPECT_FALSE(pool.put({}, Kind::kOwned, Node{0})->duplicate);
}

TEST_F(PoolTest, ARefusalLosesNothingAndDuplicatesStillFit) {
  source.limit = 1;
  std::vector<Page> pages = put_pages(pool, kPagesPerFrame);
  EXPECT_FALSE(Page{999}.put(pool));
  EXPECT_TRUE(pages[5].put(pool)->duplicate);
  expect_intact(pages);
}

TEST_F(PoolTest, ALeaseOutlivesItsPage) {
  const Page page = put_pages(pool, 1)[0];
  Pool::Lease lease = lease_on(pool, page.id);
  release(pool, page.id);
  EXPECT_TRUE(page.equals(std::get<EncodedPage>(lease.place(0))));
  EXPECT_EQ(source.held, 1U);
  lease = lease_on(pool, pool.put({}, Kind::kOwned, Node{0})->id);
  EXPECT_EQ(source.held, 0U);
}

TEST_F(PoolTest, OneLeaseKeepsPagesOfManySegmentsInAnyOrder) {
  std::vector<Page> pages = put_pages(pool, 3 * kPagesPerFrame);
  std::ranges::sort(pages, {}, [](const Page& page) { return page.seed % 7; });
  std::vector<BlobId> ids = ids_of(pages);
  ids.push_back(pool.put({}, Kind::kOwned, Node{0})->id);
  Pool::Lease lease = pool.open(ids);
  pool.release(ids);
  ASSERT_EQ(lease.size(), ids.size());
  for (size_t i = 0; i < pages.size(); ++i) {
    EXPECT_TRUE(pages[i].equals(std::get<EncodedPage>(lease.place(i))));
  }
  EXPECT_EQ(std::get<EncodedPage>(lease.place(pages.size())).codec, Codec::kZero);
  EXPECT_EQ(source.held, 3U);
  lease = {};
  EXPECT_EQ(source.held, 0U);
}

TEST_F(PoolTest, LeasesShareALimitOnSegmentsBeyondThoseThatEachIsSureOf) {
  const std::vector<BlobId> ids = ids_of(put_pages(pool, 6 * kPagesPerFrame));
  const Pool::LeaseLimits limits{.sure_segments = 2, .segments_of_all = 5, .spilled_pages = 0};
  Pool::Lease first = pool.open(ids, limits);
  const Pool::Lease second = pool.open(ids, limits);
  EXPECT_EQ(first.size(), 5 * kPagesPerFrame);
  EXPECT_EQ(second.size(), 2 * kPagesPerFrame);
  first = {};
  EXPECT_EQ(pool.open(ids, limits).size(), 3 * kPagesPerFrame);
}

TEST_F(PoolTest, CountsHoles) {
  std::vector<Page> pages = put_pages(pool, 10, 1024);
  release_if(pool, pages, [](uint64_t seed) { return seed == 1 || seed == 4 || seed == 6; });
  EXPECT_EQ(pool.stats().hole_count, 3U);
  release_if(pool, pages, [](uint64_t seed) { return seed == 5; });
  EXPECT_EQ(pool.stats().hole_count, 2U);
  EXPECT_EQ(pool.stats().hole_bytes, 4096U);
  EXPECT_EQ(pool.stats().largest_hole_bytes, 3072U);
}

TEST_F(PoolTest, CompactsWithNoSpareMemory) {
  source.limit = 8;
  std::vector<Page> pages = put_pages(pool, 8 * kPagesPerFrame);
  source.limit = 0;
  release_if(pool, pages, [](uint64_t seed) { return seed % 4 == 0; });
  EXPECT_EQ(pool.dead_bytes(), 2 * kFrameSize);
  EXPECT_EQ(pool.compact(70, SIZE_MAX), 0U);
  EXPECT_EQ(pool.compact(100, 1), kFrameSize);
  EXPECT_EQ(pool.compact(100, SIZE_MAX), kFrameSize);
  EXPECT_EQ(pool.compact(100, SIZE_MAX), 0U);
  EXPECT_EQ(source.held, 6U);
  EXPECT_EQ(pool.dead_bytes(), 0U);
  expect_intact(pages);
  EXPECT_TRUE(pages[0].put(pool)->duplicate);
}

TEST_F(PoolTest, CompactionLeavesLeasedBytesInPlace) {
  std::vector<Page> pages = put_pages(pool, 3 * kPagesPerFrame);
  release_if(pool, pages, [](uint64_t seed) { return seed % 8 != 7; });
  {
    std::vector<Pool::Lease> leases;
    leases.reserve(pages.size());
    for (const Page& page : pages) leases.push_back(lease_on(pool, page.id));
    EXPECT_EQ(pool.compact(100, SIZE_MAX), 0U);
    for (size_t i = 0; i < pages.size(); ++i) {
      EXPECT_TRUE(pages[i].equals(std::get<EncodedPage>(leases[i].place(0))));
    }
  }
  EXPECT_EQ(pool.compact(100, SIZE_MAX), 2 * kFrameSize);
  expect_intact(pages);
}

TEST_F(PoolTest, TablesStaySmallAndShrink) {
  // Raw pages are the worst case: the fewest share each segment's record.
  constexpr size_t kCount = 16'384;
  std::vector<Page> pages = put_pages(pool, kCount);
  const uint64_t full = pool.table_bytes();
  EXPECT_LE(full, 36 * kCount);
  EXPECT_GE(full, sizeof(Blob) * kCount);
  release_if(pool, pages, [](uint64_t) { return true; });
  EXPECT_LT(pool.table_bytes(), full / 100);
}

}  // namespace
}  // namespace memx::test
