// Tensors of which a pass needs only some slices.
#include <random>

#include "tests/gpu/feed/fixture.h"

namespace memx::test {
namespace {

using gpu::Slices;
using gpu::cu::Address;

/// Four layers, each a small tensor and one of 16 experts that start and end inside pages.
class Experts : public OnFeed {
 protected:
  static constexpr uint32_t kExperts = 16;
  static constexpr size_t kExpertBytes = 70'002;

  void SetUp() override {
    OnFeed::SetUp();
    tensors.clear();
    for (size_t index = 0; index < 8; ++index) {
      tensors.push_back(bf16_weights(index % 2 == 0 ? kVbarPage : kExperts * kExpertBytes, index));
    }
  }

  std::unique_ptr<Feed> bind_experts(gpu::FeedOptions options = small_options()) {
    std::vector<gpu::HostTensor> sources = in_host_memory(tensors);
    for (size_t index = 1; index < sources.size(); index += 2) sources[index].slices = kExperts;
    return must(Feed::create(device, sources, std::move(options)));
  }

  /// Checks the slices' bytes, and returns how many bytes were delivered for them.
  uint64_t use(Feed& feed, size_t tensor, const Slices& slices) {
    const uint64_t before = feed.stats().moved.delivered_bytes;
    const gpu::cu::Stream stream = reader->next_stream();
    Address address = 0;
    EXPECT_OK(feed.acquire_slices({tensor, 1}, slices, stream, &address));
    const uint64_t delivered = feed.stats().moved.delivered_bytes - before;
    EXPECT_OK(device->context().synchronize(stream));
    for (const uint32_t slice : slices) {
      const std::byte* expected = &tensors[tensor][slice * kExpertBytes];
      EXPECT_TRUE(fake_cuda::peek(address + slice * kExpertBytes, kExpertBytes) ==
                  Data(expected, expected + kExpertBytes))
          << "slice " << slice << " of tensor " << tensor;
    }
    EXPECT_OK(feed.release({tensor, 1}, stream));
    return delivered;
  }
};

TEST_F(Experts, OnlyThoseThatAreListedAndMissingAreSent) {
  const auto feed = bind_experts();
  ASSERT_OK(feed->vbar().set_watermark(0));
  const auto about = [](uint64_t slices) {
    return testing::AllOf(testing::Ge(slices * kExpertBytes),
                          testing::Le(slices * (kExpertBytes + 2 * kPageSize)));
  };
  EXPECT_EQ(use(*feed, 1, {}), 0U);
  EXPECT_THAT(use(*feed, 1, {15, 0, 7, 7}), about(3));
  // Without a release in between, which would prefetch into their place.
  std::array<Address, 2> addresses{};
  ASSERT_OK(feed->acquire_slices({3, 1}, {2}, nullptr, addresses.data()));
  EXPECT_EQ(use(*feed, 3, {2}), 0U);
  EXPECT_THAT(use(*feed, 3, {2, 3}), about(1));
  reader->read(*feed, {3, 1});
  EXPECT_OK(feed->release({3, 1}, nullptr));
  EXPECT_THAT(feed->acquire_slices({2, 2}, {16}, nullptr, addresses.data()),
              FailsWith(ERANGE, "tensor 3 has no slice 16"));
}

TEST_F(Experts, AreOffloadedBeforeWhatEveryTokenNeeds) {
  set_budget(50);
  const auto feed = bind_experts();
  reader->pass(*feed, 1);
  std::vector<int> codes;
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    Address address = 0;
    codes.push_back(feed->acquire_resident({tensor, 1}, nullptr, &address).code());
    if (codes.back() != 0) continue;
    EXPECT_OK(reader->queue({tensor, 1}, &address, nullptr));
    EXPECT_OK(feed->release({tensor, 1}, nullptr));
  }
  EXPECT_OK(device->context().synchronize());
  EXPECT_THAT(codes, testing::ElementsAre(0, 0, 0, EAGAIN, 0, EAGAIN, 0, EAGAIN));
  EXPECT_EQ(pinned_pages(*feed), 0U);
}

TEST_F(Experts, RandomChoicesAmongWholeReadsNeverShowAWrongByte) {
  std::mt19937 random(5);
  for (int variant = 0; variant < 4; ++variant) {
    set_budget(44);
    gpu::FeedOptions options = small_options();
    options.use_kernel = variant % 2 == 0;
    options.pool_bytes = variant < 2 ? 0 : kMiB;
    const auto feed = bind_experts(options);
    for (int step = 0; step < 40; ++step) {
      const size_t layer = random() % 4;
      reader->read(*feed, {2 * layer, random() % 8 == 0 ? 2U : 1U});
      Slices chosen(random() % 4);
      for (uint32_t& slice : chosen) slice = random() % kExperts;
      use(*feed, 2 * layer + 1, chosen);
    }
    EXPECT_EQ(reader->count_wrong(), 0U);
  }
}

}  // namespace
}  // namespace memx::test
