#include <random>
#include <thread>

#include "gpu/feed/placement.h"
#include "tests/gpu/feed/fixture.h"

namespace memx::test {
namespace {

using gpu::cu::Address;
using testing::Each;
using testing::ElementsAre;
using FeedTest = OnFeed;

TEST_F(FeedTest, AModelThatFitsIsSentOnceAndThenCostsOneEventForEachRun) {
  const auto feed = bind();
  EXPECT_EQ(fake_cuda::uploaded_bytes(), 0U);
  const std::vector<Address> addresses = reader->pass(*feed);
  EXPECT_EQ(feed->stats().moved.delivered_bytes, feed->stats().tensor_bytes);
  EXPECT_EQ(reader->pass(*feed), addresses);
  EXPECT_EQ(moved_by_pass(*feed).sent_bytes, 0U);
  EXPECT_EQ(feed->stats().temporary_bytes + feed->stats().pool_bytes, 0U);

  std::vector<Address> all(tensors.size());
  const gpu::cu::Stream stream = reader->next_stream();
  const auto use_all = [&] {
    EXPECT_OK(feed->acquire({0, all.size()}, stream, all.data()));
    EXPECT_OK(feed->release({0, all.size()}, stream));
  };
  use_all();
  const uint64_t calls = fake_cuda::call_count();
  const uint64_t records = fake_cuda::call_count("cuEventRecord");
  use_all();
  EXPECT_EQ(fake_cuda::call_count("cuEventRecord") - records, 1U);
  // Most are for entering and leaving the context.
  EXPECT_LE(fake_cuda::call_count() - calls, 14U);
}

TEST_F(FeedTest, GivesEveryByteUnderAnyBudgetWithAndWithoutKernelAndPool) {
  for (const uint64_t pages : {7, 12, 40, 65}) {
    for (int variant = 0; variant < 4; ++variant) {
      SCOPED_TRACE(fmt::format("{} pages, variant {}", pages, variant));
      set_budget(pages);
      gpu::FeedOptions options = small_options();
      options.use_kernel = variant % 2 == 0;
      options.pool_bytes = variant < 2 ? 0 : 2 * kMiB;
      const auto feed = bind(options);
      for (const size_t step : {1, 4, 4}) {
        reader->pass(*feed, step);
        EXPECT_LE(fake_cuda::used_bytes(0), pages * kVbarPage);
      }
      EXPECT_LE(feed->stats().pool_bytes, options.pool_bytes);
      EXPECT_EQ(feed->stats().has_kernel, options.use_kernel && built_with_kernel());
    }
  }
}

TEST_F(FeedTest, ASteadyPassEvictsNothingPacksNothingAndIsPrefetched) {
  set_budget(42);
  const auto feed = bind();
  for (int pass = 0; pass < 3; ++pass) reader->pass(*feed);
  const uint64_t evicted = feed->vbar().snapshot().evicted_pages;
  const uint64_t prefetched = feed->stats().prefetched_bytes;
  const gpu::Uploader::Counters moved = moved_by_pass(*feed);
  EXPECT_EQ(feed->vbar().snapshot().evicted_pages, evicted);
  EXPECT_EQ(moved.packed_bytes, 0U);
  EXPECT_GT(moved.delivered_bytes, 0U);
  EXPECT_LT(moved.delivered_bytes, feed->stats().tensor_bytes * 6 / 10);
  EXPECT_EQ(feed->stats().prefetched_bytes - prefetched, moved.delivered_bytes);
  if (built_with_kernel()) {
    EXPECT_LT(moved.sent_bytes * 13, moved.delivered_bytes * 10);
  }
}

TEST_F(FeedTest, AModelThatJustFitsIsResidentAgainWhenPressureHasGone) {
  set_budget(66);
  const auto feed = bind();
  reader->pass(*feed);
  std::optional activations(must(device->vram().allocate(20 * kVbarPage)));
  reader->pass(*feed);
  EXPECT_GT(feed->stats().temporary_bytes, 0U);
  activations.reset();
  for (int pass = 0; pass < 4; ++pass) reader->pass(*feed);
  EXPECT_EQ(feed->stats().temporary_bytes, 0U);
  EXPECT_EQ(moved_by_pass(*feed).sent_bytes, 0U);
}

TEST_F(FeedTest, PrefetchLearnsAnOrderThatIsNotTheTensorsOwn) {
  set_budget(20);
  const auto feed = bind();
  ASSERT_OK(feed->vbar().set_watermark(0));
  const auto pass = [&] {
    for (size_t turn = 0; turn < 16; ++turn) reader->read(*feed, {turn * 7 % 16 * 4, 4});
    // As a tied output layer does.
    reader->read(*feed, {0, 4});
    EXPECT_EQ(reader->count_wrong(), 0U);
  };
  pass();
  pass();
  const gpu::FeedStats before = feed->stats();
  pass();
  EXPECT_EQ(feed->stats().prefetched_bytes - before.prefetched_bytes, before.tensor_bytes);
  EXPECT_EQ(feed->stats().moved.delivered_bytes - before.moved.delivered_bytes,
            before.tensor_bytes);
}

TEST_F(FeedTest, WhatStaysResidentIsSpreadOverThePass) {
  set_budget(42);
  const auto feed = bind();
  reader->pass(*feed);
  const std::vector<Address> addresses = reader->pass(*feed);
  std::array<size_t, 4> resident_in_quarter{};
  for (size_t i = 0; i < addresses.size(); ++i) {
    resident_in_quarter[i / 16] += addresses[i] - feed->vbar().base() < feed->vbar().size();
  }
  EXPECT_THAT(resident_in_quarter, Each(testing::AllOf(testing::Ge(4U), testing::Le(12U))));

  const std::vector<uint64_t> sizes{1, 9, 10, 10, 5, 5, 10};
  EXPECT_THAT(gpu::spread_order(sizes, 10), ElementsAre(0, 1, 6, 3, 2, 4, 5));
}

TEST_F(FeedTest, EveryPartOfATemporaryPassesItsFenceOnAndHeldOnesAreSkipped) {
  // Too little for more than the size that is asked for.
  set_budget(7);
  gpu::Temporaries ring(*device, 5);
  ASSERT_OK(ring.make_room(3 * kVbarPage));
  const gpu::Fence use = must(gpu::fence_after(device->context(), reader->next_stream()));
  gpu::Temporaries::add_use(*ring.find_or_place(0, 3 * kVbarPage), use);
  for (const size_t tensor : {1, 2, 3}) {
    gpu::Temporaries::Temporary* part = ring.find_or_place(tensor, kVbarPage);
    EXPECT_THAT(part->uses, ElementsAre(use));
    part->holds = tensor == 1 ? 1 : 0;
  }
  EXPECT_EQ(ring.find(0), nullptr);
  EXPECT_EQ(ring.find_or_place(0, 3 * kVbarPage), nullptr);
  EXPECT_EQ(ring.find_or_place(4, 2 * kVbarPage)->address, ring.find(1)->address + kVbarPage);
}

TEST_F(FeedTest, APoolThatTheHostRefusesLeavesTheRestToStaging) {
  fake_cuda::Machine machine = small_machine();
  machine.pinned_limit_bytes = 25 * kMiB;
  fake_cuda::reset(machine);
  set_budget(16);
  const auto feed = bind();
  reader->pass(*feed);
  reader->pass(*feed);
  const gpu::Uploader::Counters moved = moved_by_pass(*feed);
  EXPECT_GT(moved.packed_bytes, 0U);
  EXPECT_LT(moved.packed_bytes, moved.sent_bytes);
}

TEST_F(FeedTest, TheCpuDecodesWhenTheDriverRefusesTheKernel) {
  constexpr gpu::cu::Code kUnsupportedPtxVersion = 222;
  fake_cuda::fail_always("cuModuleLoadData", kUnsupportedPtxVersion);
  set_budget(16);
  const auto feed = bind();
  reader->pass(*feed);
  EXPECT_FALSE(feed->stats().has_kernel);
  EXPECT_EQ(fake_cuda::call_count("cuLaunchKernel"), 0U);
}

TEST_F(FeedTest, RandomUseUnderRandomPressureNeverShowsAWrongByte) {
  struct Held {
    TensorRun run;
    gpu::cu::Stream stream;
    std::vector<Address> addresses;
  };
  std::mt19937_64 random(3);
  size_t refused = 0;
  for (int round = 0; round < 6; ++round) {
    set_budget(40);
    gpu::FeedOptions options = small_options();
    options.pool_bytes = round % 3 * 2 * kMiB;
    const auto feed = bind(options);
    std::vector<Held> held;
    std::optional<gpu::DeviceBuffer> activations;
    const auto release = [&](size_t which) {
      // At the last moment, so that the tensors had to last.
      EXPECT_OK(reader->queue(held[which].run, held[which].addresses.data(), held[which].stream));
      EXPECT_OK(feed->release(held[which].run, held[which].stream));
      held.erase(held.begin() + static_cast<ptrdiff_t>(which));
    };
    for (int step = 1; step <= 400; ++step) {
      const uint64_t choice = random() % 40;
      if (choice < 18 && held.size() < 4) {
        Held more{
            {random() % 60, 1 + random() % 4}, reader->next_stream(), std::vector<Address>(4)};
        const Status status = feed->acquire(more.run, more.stream, more.addresses.data());
        ASSERT_THAT(status.code(), testing::AnyOf(0, ENOMEM)) << status.message();
        if (status.ok()) held.push_back(std::move(more));
        refused += status.ok() ? 0 : 1;
      } else if (choice < 36 && !held.empty()) {
        release(random() % held.size());
      } else if (choice == 36) {
        activations.reset();
        auto buffer = device->vram().allocate(1 + random() % (20 * kVbarPage));
        if (buffer.ok()) activations = *std::move(buffer);
      } else if (choice == 37) {
        set_budget(20 + random() % 60);
      } else if (choice == 38 && held.empty()) {
        EXPECT_OK(feed->sleep(random() % 2 == 0 ? Feed::Depth::kPool : Feed::Depth::kDisk));
        if (random() % 2 == 0) std::ignore = feed->wake();
      }
      if (step % 50 == 0) {
        ASSERT_EQ(reader->count_wrong(), 0U) << round << " " << step;
      }
    }
    while (!held.empty()) release(0);
    EXPECT_EQ(pinned_pages(*feed), 0U);
  }
  EXPECT_LT(refused, 200U);
}

TEST_F(FeedTest, ThreadsShareAFeed) {
  set_budget(48);
  const auto feed = bind();
  // Enough temporaries for all, before any of them pins the pages that those would need.
  ASSERT_OK(feed->vbar().set_watermark(12 * kVbarPage));
  std::vector<std::jthread> threads;
  for (const size_t step : {1, 2, 4}) {
    threads.emplace_back([&, step] {
      Reader own(*device, tensors);
      for (int pass = 0; pass < 2; ++pass) own.pass(*feed, step);
    });
  }
}

TEST_F(FeedTest, TwoModelsTakeTurnsByPriority) {
  set_budget(80);
  const auto older = bind();
  reader->pass(*older);
  const auto newer = bind();
  for (Feed* feed : {newer.get(), older.get(), newer.get(), older.get()}) reader->pass(*feed);
  EXPECT_GT(newer->stats().resident_bytes, 4 * older->stats().resident_bytes);
  older->vbar().prioritize();
  for (Feed* feed : {older.get(), newer.get(), older.get()}) reader->pass(*feed);
  EXPECT_GT(older->stats().resident_bytes, 4 * newer->stats().resident_bytes);
}

TEST_F(FeedTest, SleepFreesTheDeviceAndWakeRestoresTheSameAddresses) {
  const auto feed = bind();
  const std::vector<Address> addresses = reader->pass(*feed);
  for (const Feed::Depth depth : {Feed::Depth::kPool, Feed::Depth::kDisk}) {
    reader->read(*feed, {4, 4});
    ASSERT_OK(feed->sleep(depth));
    EXPECT_EQ(fake_cuda::used_bytes(0), 0U);
    const gpu::FeedStats asleep = feed->stats();
    EXPECT_EQ(asleep.pool_bytes > 0, depth == Feed::Depth::kPool);

    ASSERT_OK(feed->wake());
    EXPECT_EQ(feed->stats().moved.packed_bytes > asleep.moved.packed_bytes,
              depth == Feed::Depth::kDisk);
    for (size_t i = 0; i < tensors.size(); ++i) {
      ASSERT_EQ(fake_cuda::peek(addresses[i], tensors[i].size()), tensors[i]) << i;
    }
    EXPECT_EQ(moved_by_pass(*feed).sent_bytes, 0U);
  }
}

TEST_F(FeedTest, TensorsThatChangeDuringADeepSleepAreReadAfresh) {
  set_budget(30);
  const auto feed = bind();
  reader->pass(*feed);
  ASSERT_OK(feed->sleep(Feed::Depth::kDisk));
  for (Data& tensor : tensors) std::ranges::reverse(tensor);
  reader->pass(*feed);
}

TEST_F(FeedTest, AGraphKeepsItsTensorsThroughPressureAndSleep) {
  const auto feed = bind();
  const gpu::cu::Stream stream = reader->next_stream();
  Address address = 0;
  fake_cuda::begin_capture(stream);
  ASSERT_OK(feed->acquire({42, 1}, stream, &address));
  ASSERT_OK(reader->queue({42, 1}, &address, stream));
  ASSERT_OK(feed->release({42, 1}, stream));
  const fake_cuda::Graph graph = fake_cuda::end_capture(stream);
  fake_cuda::replay(graph, stream);
  EXPECT_EQ(reader->count_wrong(), 0U);
  const auto replays = [&] {
    fake_cuda::replay(graph, stream);
    EXPECT_OK(device->context().synchronize(stream));
    return reader->first_copy(tensors[42].size()) == tensors[42];
  };

  set_budget(16);
  reader->pass(*feed);
  EXPECT_TRUE(replays());

  fake_cuda::replay(graph, stream);
  ASSERT_OK(feed->sleep(Feed::Depth::kPool));
  EXPECT_EQ(fake_cuda::used_bytes(0), 0U);
  set_budget(2);
  EXPECT_THAT(feed->wake(), FailsWith(ENOMEM, "a graph has captured"));
  set_budget(16);
  ASSERT_OK(feed->wake());
  ASSERT_OK(feed->wake());
  reader->count_wrong();
  EXPECT_TRUE(replays());

  fake_cuda::replay(graph, stream);
  ASSERT_OK(feed->release_captured());
  EXPECT_EQ(pinned_pages(*feed), 0U);
  ASSERT_OK(feed->vbar().set_watermark(0));
}

TEST_F(FeedTest, AGraphIsRefusedTemporaries) {
  const auto feed = bind();
  ASSERT_OK(feed->vbar().set_watermark(kVbarPage));
  const gpu::cu::Stream stream = reader->next_stream();
  std::array<Address, 4> addresses{};
  ASSERT_OK(feed->acquire({8, 1}, stream, addresses.data()));
  fake_cuda::begin_capture(stream);
  EXPECT_THAT(feed->acquire({0, 4}, stream, addresses.data()), FailsWith(EBUSY, "does not fit"));
  EXPECT_EQ(pinned_pages(*feed), 0U);
  EXPECT_THAT(feed->release({8, 1}, stream), FailsWith(EBUSY, "after the capture"));
  // Other streams page as ever, and do not spoil the capture.
  reader->read(*feed, {20, 4});
  fake_cuda::end_capture(stream);
  EXPECT_OK(feed->release({8, 1}, stream));
}

TEST_F(FeedTest, RefusesMisuse) {
  set_budget(10);
  const auto feed = bind();
  const gpu::cu::Stream stream = reader->next_stream();
  std::vector<Address> addresses(tensors.size());
  EXPECT_THAT(feed->acquire({63, 2}, stream, addresses.data()), FailsWith(ERANGE, "64 are bound"));
  EXPECT_THAT(feed->acquire({2, SIZE_MAX}, stream, addresses.data()), FailsWith(ERANGE, ""));
  EXPECT_THAT(feed->acquire({0, 64}, stream, addresses.data()), FailsWith(ENOMEM, "its budget"));
  EXPECT_THAT(feed->release({0, 64}, stream), FailsWith(EINVAL, "not acquired"));

  ASSERT_OK(feed->acquire({4, 2}, stream, addresses.data()));
  EXPECT_THAT(feed->release({4, 1}, stream), FailsWith(EINVAL, "not acquired"));
  EXPECT_THAT(feed->release({4, 2}, reader->next_stream()), FailsWith(EINVAL, "this stream"));
  EXPECT_THAT(feed->sleep(Feed::Depth::kPool), FailsWith(EBUSY, "tensor 4 is acquired"));
  EXPECT_OK(feed->release({4, 2}, stream));
  reader->pass(*feed);
}

TEST_F(FeedTest, DestructionWaitsForWorkOnWhatIsStillAcquired) {
  set_budget(10);
  auto feed = bind();
  reader->pass(*feed);
  const gpu::cu::Stream stream = reader->next_stream();
  std::array<Address, 4> addresses{};
  ASSERT_OK(feed->acquire({60, 4}, stream, addresses.data()));
  ASSERT_OK(reader->queue({60, 4}, addresses.data(), stream));
  feed.reset();
  EXPECT_EQ(fake_cuda::used_bytes(0), 0U);
}

TEST_F(FeedTest, TakesEmptyTensorsAndNoTensors) {
  tensors = {{}, bf16_weights(2, 1), {}, bf16_weights(kVbarPage, 2), {}};
  const auto feed = bind();
  reader->pass(*feed, 1);
  ASSERT_OK(feed->vbar().set_watermark(0));
  reader->pass(*feed, 5);
  tensors.clear();
  const auto empty = bind();
  EXPECT_OK(empty->sleep(Feed::Depth::kPool));
  EXPECT_OK(empty->wake());
}

}  // namespace
}  // namespace memx::test
