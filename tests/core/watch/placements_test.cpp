#include "core/watch/placements.h"

#include "tests/core/pool/fixtures.h"

namespace memx::watch {
namespace {

/// Pairs of the kernel's number for a node and the segments on it.
using Places = std::vector<std::pair<uint64_t, uint64_t>>;

Places places_of(const Pool& pool, const std::vector<uint64_t>& kernel_ids) {
  Totals totals;
  set_placements(totals, kernel_ids, pool.stats().node_bytes);
  Places places;
  for (const Placement& place : std::span(totals.placements).first(totals.placement_count)) {
    EXPECT_EQ(place.bytes % kFrameSize, 0U);
    places.emplace_back(place.node, place.bytes / kFrameSize);
  }
  return places;
}

TEST(Placements, FollowThePoolOnEachOfTwoNodes) {
  test::MappedSource source;
  Pool pool(source, 2);
  const std::vector<uint64_t> ids = {1, 3};
  EXPECT_EQ(places_of(pool, ids), (Places{{1, 0}, {3, 0}}));

  std::vector<test::Page> first = test::put_pages(pool, 2 * kPagesPerFrame + 1);
  ASSERT_TRUE(test::Page().put(pool, Pool::Kind::kOwned, Node{1}));
  ASSERT_TRUE(test::Page().put(pool, Pool::Kind::kCache, Node{1}));
  EXPECT_EQ(places_of(pool, ids), (Places{{1, 3}, {3, 2}}));

  test::release_if(pool, first, [](uint64_t) { return true; });
  EXPECT_EQ(places_of(pool, ids), (Places{{1, 0}, {3, 2}}));

  for (const Pool::Outgoing& outgoing : pool.begin_spill(1)) {
    pool.finish_spill(outgoing.segment, DiskExtent{});
  }
  EXPECT_EQ(places_of(pool, ids), (Places{{1, 0}, {3, 1}}));
}

TEST(Placements, NameOnlyNodesThatAreKnownAndFitTheBlock) {
  test::MappedSource source;
  Pool pool(source, 256);
  ASSERT_TRUE(test::Page().put(pool, Pool::Kind::kOwned, Node{255}));
  EXPECT_EQ(pool.stats().node_bytes[255], kFrameSize);
  EXPECT_EQ(places_of(pool, {}), Places());
  EXPECT_EQ(places_of(pool, std::vector<uint64_t>(256)).size(), kMostNodes);
}

}  // namespace
}  // namespace memx::watch
