#include <atomic>
#include <thread>

#include "tests/gpu/fixture.h"

namespace memx::test {
namespace {

using fake_cuda::call_count;
using fake_cuda::peek;
constexpr size_t kRing = gpu::Staging::kSlotSize * gpu::Staging::kSlotsPerRing;

class Transfers : public OnFakeGpu {
 protected:
  void SetUp() override {
    fake_cuda::reset({.granularity = kVbarPage});
    const auto charge = [this](uint64_t bytes) {
      const uint64_t total = charged += bytes;
      if (total + cached <= limit) return Status();
      charged -= bytes;
      return fail(ENOMEM, "over the test's budget");
    };
    device = open_device(
        0, {charge, [this](uint64_t bytes) { charged -= bytes; }, [this] { cached = 0; }});
    owned_stream = must(gpu::Stream::create(device->context()));
    stream = owned_stream->get();
  }

  void TearDown() override {
    fake_cuda::run_all_work();
    buffers.clear();
    owned_stream.reset();
    device.reset();
    EXPECT_EQ(charged, 0U);
    OnFakeGpu::TearDown();
  }

  gpu::Transfers& transfers() { return device->transfers(); }
  gpu::cu::Address allocate(size_t size) {
    return buffers.emplace_back(must(device->vram().allocate(size))).address();
  }

  std::atomic<uint64_t> charged = 0;
  std::atomic<uint64_t> cached = 0;
  uint64_t limit = kGiB;
  std::shared_ptr<gpu::Device> device;
  std::optional<gpu::Stream> owned_stream;
  gpu::cu::Stream stream = nullptr;
  std::vector<gpu::DeviceBuffer> buffers;
};

TEST_F(Transfers, StagedCopiesOfEverySizeArriveAndTheSourceIsFreeAtOnce) {
  constexpr size_t kSlot = gpu::Staging::kSlotSize;
  for (const size_t size : {size_t{1}, kSlot - 1, kSlot, kSlot + 1, kRing, 2 * kRing + 7}) {
    const gpu::cu::Address address = allocate(size + 1) + 1;
    std::vector<std::byte> bytes = random_bytes(size, size);
    ASSERT_OK(transfers().upload(address, bytes, stream));
    EXPECT_GT(fake_cuda::pending_work(), 0U);
    std::ranges::fill(bytes, std::byte{});
    ASSERT_OK(transfers().download(bytes, address, stream));
    EXPECT_TRUE(bytes == random_bytes(size, size)) << size;
    EXPECT_TRUE(bytes == peek(address, size)) << size;
  }
  EXPECT_EQ(charged, kRing);
  transfers().trim();
  EXPECT_EQ(charged, 0U);
}

TEST_F(Transfers, PinnedMemoryIsUsedInPlaceWhenTheCopyRuns) {
  const auto pinned = must(device->allocate_pinned(300));
  const gpu::cu::Address address = allocate(200);
  ASSERT_OK(transfers().upload(address, pinned.bytes().subspan(200), stream));
  ASSERT_OK(transfers().copy(address + 100, address, 100, stream));
  ASSERT_OK(transfers().download(pinned.bytes().first(100), address + 100, stream));
  std::ranges::fill(pinned.bytes().subspan(200), std::byte{9});
  ASSERT_OK(owned_stream->synchronize());
  EXPECT_THAT(pinned.bytes().first(100), testing::Each(std::byte{9}));
  EXPECT_EQ(call_count("cuMemHostAlloc"), 1U);
}

TEST_F(Transfers, BadRangesNeverReachTheDriver) {
  const auto vbar = make_vbar(device, 2);
  const gpu::cu::Address address = allocate(100);
  std::vector<std::byte> bytes(kVbarPage + 1);
  EXPECT_OK(vbar->fault(0, 1));
  EXPECT_THAT(transfers().upload(vbar->base(), bytes, stream), FailsWith(EINVAL, "not pinned"));
  EXPECT_THAT(transfers().download(bytes, vbar->base() + kVbarPage, stream),
              FailsWith(EINVAL, "past the end of a VBAR"));
  EXPECT_THAT(transfers().upload(address, bytes, stream), FailsWith(EINVAL, "allocation of 100"));
  EXPECT_THAT(transfers().upload(0, bytes, stream), FailsWith(EINVAL, "not device memory"));
  EXPECT_THAT(transfers().copy(address, address + 9, 10, stream), FailsWith(EINVAL, "overlap"));
  EXPECT_THAT(transfers().copy(address, vbar->base(), SIZE_MAX, stream),
              FailsWith(EINVAL, "bytes"));
  EXPECT_THAT(transfers().upload(vbar->base(), {reinterpret_cast<std::byte*>(address), 1}, stream),
              FailsWith(EINVAL, "host memory is expected"));
  EXPECT_OK(transfers().upload(0, {}, stream));
  EXPECT_EQ(fake_cuda::pending_work(), 0U);
}

TEST_F(Transfers, AGraphReplaysPinnedSourcesAsTheyAreAndOthersAsTheyWere) {
  const gpu::cu::Address address = allocate(2);
  const gpu::cu::Address elsewhere = allocate(kRing);
  const auto pinned = must(device->allocate_pinned(1));
  std::vector plain{std::byte{1}};
  fake_cuda::begin_capture(stream);
  ASSERT_OK(transfers().upload(address, pinned.bytes(), stream));
  ASSERT_OK(transfers().upload(address + 1, plain, stream));
  EXPECT_THAT(transfers().download(plain, address, stream), FailsWith(EBUSY, "pinned"));
  ASSERT_OK(transfers().upload(elsewhere, random_bytes(kRing, 0), nullptr));
  const fake_cuda::Graph graph = fake_cuda::end_capture(stream);
  for (const std::byte value : {std::byte{5}, std::byte{6}}) {
    plain[0] = pinned.data()[0] = value;
    ASSERT_OK(transfers().upload(elsewhere, random_bytes(kRing, 0), nullptr));
    fake_cuda::replay(graph, stream);
    ASSERT_OK(owned_stream->synchronize());
    EXPECT_THAT(peek(address, 2), testing::ElementsAre(value, std::byte{1}));
  }
  const uint64_t before = charged;
  ASSERT_OK(transfers().release_captured());
  EXPECT_EQ(before - charged, 4 * kKiB);
}

TEST_F(Transfers, CachesAndStagingGoBeforePinnedMemoryIsRefused) {
  limit = 2 * kRing;
  ASSERT_OK(transfers().upload(allocate(1), random_bytes(1, 0), stream));
  cached = kRing;
  const auto pinned = must(device->allocate_pinned(2 * kRing));
  EXPECT_THAT(device->allocate_pinned(1), FailsWith(ENOMEM, "over the test's budget"));
  EXPECT_THAT(device->allocate_pinned(SIZE_MAX), FailsWith(ENOMEM, "address space"));
  EXPECT_THAT(transfers().upload(allocate(1), random_bytes(1, 0), stream),
              FailsWith(ENOMEM, "stage a copy"));
}

TEST_F(Transfers, ATightBudgetGetsSmallerSlots) {
  limit = kRing - 1;
  const std::vector<std::byte> bytes = random_bytes(kMiB + 1, 0);
  std::vector<std::byte> seen(bytes.size());
  const gpu::cu::Address address = allocate(bytes.size());
  ASSERT_OK(transfers().upload(address, bytes, stream));
  ASSERT_OK(transfers().download(seen, address, stream));
  EXPECT_TRUE(seen == bytes);
  EXPECT_EQ(charged, 256 * kKiB);
}

TEST_F(Transfers, ThreadsTakeTurnsWhenTheBudgetHasRoomForOneRing) {
  limit = kRing;
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (uint64_t seed = 0; seed < 6; ++seed) {
    threads.emplace_back([this, seed, address = allocate(kRing + 1)] {
      const std::vector<std::byte> bytes = random_bytes(kRing + 1, seed);
      std::vector<std::byte> seen(bytes.size());
      EXPECT_OK(transfers().upload(address, bytes, stream));
      EXPECT_OK(transfers().download(seen, address, stream));
      EXPECT_TRUE(seen == bytes);
    });
  }
}

}  // namespace
}  // namespace memx::test
