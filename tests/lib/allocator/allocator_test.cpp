#include <numeric>
#include <thread>

#include "tests/lib/allocator/fixtures.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using AnyAllocator = OnBackends;
INSTANTIATE_TEST_SUITE_P(, AnyAllocator, testing::Values("host", "managed", "device"),
                         OnBackends::name);

using Strategies = OnBackends;
INSTANTIATE_TEST_SUITE_P(, Strategies, testing::Values("host", "managed"), OnBackends::name);

/// As the kernel sees it.
size_t resident_bytes(void* start, size_t size) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> pages(size / page);
  if (mincore(start, size, pages.data()) != 0) return 0;  // not even mapped
  return page * std::ranges::count_if(pages, [](unsigned char state) { return state & 1; });
}

TEST_P(AnyAllocator, HonoursEveryAlignment) {
  const Allocator allocator = make({.strategy = Strategy::kPooled});
  for (size_t alignment = 1; alignment <= 64 * kMiB; alignment *= 2) {
    for (const size_t size : {size_t{1}, 200 * kKiB + 1}) {
      const Buffer<> buffer = allocator.allocate(size, alignment);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % alignment, 0U);
      EXPECT_GE(buffer.alignment(), alignment);
      buffer.fill(std::byte{7});
    }
  }
  struct alignas(512) Wide {
    char bytes[512];
  };
  EXPECT_GE(allocator.allocate<Wide>(3, 1).alignment(), 512U);
  EXPECT_GE(allocator.allocate(3).alignment(), allocator.preferred_alignment());
}

TEST_P(AnyAllocator, RefusesImpossibleRequests) {
  const Allocator allocator = make();
  EXPECT_FALSE(allocator.supports_alignment(0));
  EXPECT_FALSE(allocator.supports_alignment(size_t{1} << 40));
  EXPECT_THAT([&] { (void)allocator.allocate<double>(1, 3); },
              ThrowsMessage<std::invalid_argument>(HasSubstr("alignment of 3")));
  EXPECT_THROW((void)allocator.allocate<double>(SIZE_MAX / 8 + 2), AllocationError);
  EXPECT_THROW((void)allocator.allocate(size_t{1} << 62), std::bad_alloc);
  EXPECT_TRUE(allocator.allocate(0).empty());
  EXPECT_EQ(allocator.memory_info().peak_live_bytes, 0U);
  EXPECT_THROW(Allocator(nullptr), std::invalid_argument);
}

TEST_P(AnyAllocator, CountsWhatIsLive) {
  const Allocator allocator = make();
  const Buffer<float> kept = allocator.allocate<float>(25);
  EXPECT_EQ(Allocator(allocator).allocate(900).size(), 900U);
  const MemoryInfo info = allocator.memory_info();
  EXPECT_EQ(info.live_blocks, 1U);
  EXPECT_EQ(info.live_bytes, 100U);
  EXPECT_EQ(info.peak_live_bytes, 1000U);
  EXPECT_EQ(info.cached_bytes, 0U);
  EXPECT_EQ(info.capacity.has_value(), GetParam() == "managed");
}

TEST_P(AnyAllocator, ABatchIsAllOrNothing) {
  const Allocator allocator = make({.limit_bytes = 1000});
  std::vector<BlockRequest> requests = {{300, 4096}, {0}, {300, 0, Strategy::kPooled}, {401}};
  EXPECT_THAT([&] { (void)allocator.allocate_batch(requests); },
              ThrowsMessage<AllocationError>(HasSubstr("400 are left of the limit of 1000")));
  requests.back() = {400, 24};
  EXPECT_THROW((void)allocator.allocate_batch(requests), std::invalid_argument);
  EXPECT_EQ(allocator.memory_info().live_bytes, 0U);
  EXPECT_EQ(allocator.memory_info().cached_bytes, 0U);

  requests.back() = {400};
  std::vector<Buffer<>> buffers = allocator.allocate_batch(requests);
  ASSERT_EQ(buffers.size(), 4U);
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(buffers[i].size(), requests[i].size);
  EXPECT_GE(buffers[0].alignment(), 4096U);
  buffers.clear();
  EXPECT_EQ(allocator.memory_info().cached_bytes, 300U);
}

TEST_P(AnyAllocator, ThreadsNeverShareABlock) {
  const Allocator allocator = make({.strategy = Strategy::kPooled, .cache_bytes = 16 * kKiB});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      for (size_t round = 0; round < 300; ++round) {
        const Buffer<int> buffer = allocator.allocate<int>(500 + round % 7 * 200);
        buffer.fill(id);
        std::this_thread::yield();
        ASSERT_EQ(buffer.to_vector(), std::vector<int>(buffer.size(), id));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(allocator.memory_info().live_bytes, 0U);
  EXPECT_LE(allocator.memory_info().cached_bytes, 16 * kKiB);
}

TEST_P(Strategies, DifferInWhenMemoryComesAndGoes) {
  constexpr size_t kSize = 8 * kMiB;
  struct Resident {
    Strategy strategy;
    size_t when_new, when_freed;
  };
  for (const Resident expected :
       {Resident{Strategy::kLazy, 0, 0}, Resident{Strategy::kEager, kSize, 0},
        Resident{Strategy::kPooled, 0, kSize}}) {
    SCOPED_TRACE(static_cast<int>(expected.strategy));
    // NO_COMPRESS, so that the idle sweep has no say in what is resident.
    memx_runtime_tensor_desc_t pinned{};
    pinned.role = MEMX_TENSOR_ROLE_TEMPORARY;
    pinned.flags = MEMX_TENSOR_FLAG_NO_COMPRESS;
    Allocator allocator = make();
    if (GetParam() == "managed" && expected.strategy != Strategy::kLazy) {
      allocator = Allocator(std::make_shared<ManagedBackend>(pinned));
    }
    allocator.set_strategy(expected.strategy);
    EXPECT_EQ(allocator.strategy(), expected.strategy);
    Buffer<> buffer = allocator.allocate(kSize);
    void* const start = buffer.data();
    EXPECT_EQ(resident_bytes(start, kSize), expected.when_new);
    buffer.fill(std::byte{1});
    buffer = {};
    EXPECT_EQ(resident_bytes(start, kSize), expected.when_freed);
    EXPECT_EQ(allocator.release_cache(), expected.when_freed);
    EXPECT_EQ(resident_bytes(start, kSize), 0U);
  }
}

TEST_P(AnyAllocator, ThePoolServesOnlyPooledRequestsOfAboutTheSize) {
  const Allocator allocator = make({.strategy = Strategy::kPooled});
  const void* const cached = allocator.allocate(1000).data();
  const Buffer<> others[] = {allocator.allocate(1001), allocator.allocate(799),
                             allocator.allocate(1000, 0, Strategy::kLazy)};
  for (const Buffer<>& other : others) EXPECT_NE(other.data(), cached);
  const Buffer<> reused = allocator.allocate(800);
  EXPECT_EQ(reused.data(), cached);
  EXPECT_EQ(reused.size(), 800U);
  EXPECT_EQ(allocator.memory_info().live_bytes, 3800U);
}

TEST_P(AnyAllocator, TheCacheIsBoundedAndDropsItsOldest) {
  const Allocator allocator = make({.strategy = Strategy::kPooled, .cache_bytes = 1000});
  for (const size_t size : {300, 100, 500, 200, 1001}) (void)allocator.allocate(size);
  EXPECT_EQ(allocator.release_cache(), 800U);
  (void)allocator.allocate_batch(std::vector<BlockRequest>(300, {1}));
  EXPECT_EQ(allocator.release_cache(), 256U);
}

TEST(Allocator, TheCacheGivesWayToTheLimitAndToAFullBackend) {
  for (const Allocator& allocator :
       {Allocator::host({.limit_bytes = 1000}), Allocator(std::make_shared<FakeDevice>(1000))}) {
    (void)allocator.allocate(400, 0, Strategy::kPooled);
    const Buffer<> large = allocator.allocate(700);
    EXPECT_EQ(allocator.memory_info().cached_bytes, 0U);
    EXPECT_THROW((void)allocator.allocate(301), AllocationError);
  }
}

TEST(Allocator, ManagedMemoryMayExceedTheBudget) {
  const Allocator allocator = allocator_of("managed");
  const size_t free_before = allocator.memory_info().capacity->free_bytes;
  const Buffer<uint32_t> buffer = allocator.allocate<uint32_t>(2 * kBudget / 4);
  const std::span values = buffer.span();
  std::iota(values.begin(), values.end(), 0);
  const Capacity capacity = *allocator.memory_info().capacity;
  EXPECT_EQ(capacity.total_bytes, kBudget);
  EXPECT_LT(capacity.free_bytes, free_before);
  for (size_t i = 0; i < values.size(); i += 1021) ASSERT_EQ(values[i], i);
}

TEST(Allocator, ADescriptorReachesTheCodecs) {
  memx_runtime_tensor_desc_t tensor{};
  tensor.role = MEMX_TENSOR_ROLE_WEIGHT;
  tensor.dtype = MEMX_TENSOR_DTYPE_BF16;
  const auto backend = std::make_shared<ManagedBackend>(tensor);
  const Allocator allocator(backend);
  EXPECT_THROW((void)allocator.allocate(1, 2 * kPageSize), std::invalid_argument);

  const std::vector<std::byte> weights = bf16_weights(kMiB, 1);
  const Buffer<> buffer = allocator.allocate(kMiB);
  buffer.copy_from(weights);
  ASSERT_EQ(memx_context_sleep(backend->context(), MEMX_SLEEP_POOL), 0) << memx_last_error();
  memx_runtime_allocation_info_t info;
  ASSERT_EQ(memx_runtime_get_allocation_info(buffer.data(), &info), 0);
  EXPECT_EQ(info.tensor_codec_pages, kMiB / kPageSize);
  EXPECT_TRUE(buffer.to_vector() == weights);
}

}  // namespace
}  // namespace memx::test
