#include <list>
#include <numeric>
#include <thread>

#include "tests/lib/allocator/fixtures.h"

namespace memx::test {
namespace {

using Resource = OnBackends;
INSTANTIATE_TEST_SUITE_P(, Resource, testing::Values("host", "managed"), OnBackends::name);

TEST_P(Resource, ALargeObjectHasABlockForAsLongAsItLives) {
  const Allocator allocator = make();
  MemoryResource resource(allocator);
  const size_t before = allocator.memory_info().live_bytes;
  {
    const std::pmr::vector<char> values(kMiB, 'x', &resource);
    EXPECT_EQ(memx_runtime_owns_pointer(values.data()), GetParam() == "managed" ? 1 : 0);
    EXPECT_EQ(allocator.memory_info().live_bytes, before + kMiB);
  }
  EXPECT_EQ(allocator.memory_info().live_bytes, before);
}

TEST(MemoryResource, SmallObjectsSharePages) {
  MemoryResource resource(allocator_of("managed"));
  const std::pmr::list<int> nodes(100'000, 7, &resource);
  EXPECT_EQ(memx_runtime_owns_pointer(&nodes.back()), 1);
  memx_runtime_stats_t stats;
  ASSERT_EQ(memx_runtime_get_stats(&stats), 0);
  // A node is 24 bytes, and the newest block is up to as large as all before it.
  EXPECT_LT(stats.virtual_bytes / nodes.size(), 64U);
}

TEST_P(Resource, AlignsEverySizeAndFreesWhatIsLeft) {
  const Allocator allocator = make();
  {
    MemoryResource resource(allocator);
    for (size_t alignment = 1; alignment <= 64 * kKiB; alignment *= 2) {
      for (size_t size = 0; size < 20'000; size += 1 + size / 4) {
        void* const objects[] = {resource.allocate(size, alignment),
                                 resource.allocate(size, alignment)};
        ASSERT_NE(objects[0], objects[1]);
        for (void* const object : objects) {
          ASSERT_EQ(reinterpret_cast<uintptr_t>(object) % alignment, 0U) << size;
        }
        resource.deallocate(objects[1], size, alignment);
      }
    }
  }
  EXPECT_EQ(allocator.memory_info().live_blocks, 0U);
}

TEST_P(Resource, ServesSeveralThreads) {
  MemoryResource resource(make());
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int id = 1; id <= 4; ++id) {
    threads.emplace_back([&, id] {
      for (int round = 0; round < 20; ++round) {
        const std::pmr::list<int> nodes(3000, id, &resource);
        const std::pmr::vector<int> values(nodes.begin(), nodes.end(), &resource);
        ASSERT_EQ(std::accumulate(values.begin(), values.end(), 0), 3000 * id);
      }
    });
  }
}

TEST_P(Resource, WorksOnAfterTheLimitRefused) {
  MemoryResource resource(make({.limit_bytes = kMiB}));
  EXPECT_THROW(std::pmr::vector<char>(2 * kMiB, &resource), std::bad_alloc);
  EXPECT_THROW(std::pmr::list<int>(kMiB, &resource), std::bad_alloc);
  EXPECT_EQ(std::pmr::list<int>(100, 3, &resource).back(), 3);
}

TEST(MemoryResource, RefusesADevice) {
  EXPECT_THROW(MemoryResource{allocator_of("device")}, std::invalid_argument);
}

}  // namespace
}  // namespace memx::test
