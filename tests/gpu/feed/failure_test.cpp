// Feeds on a driver that fails.
#include "core/log.h"
#include "tests/gpu/feed/fixture.h"

namespace memx::test {
namespace {

using gpu::cu::Address;

class FeedFailure : public OnFeed {
 protected:
  void SetUp() override {
    OnFeed::SetUp();
    tensors.clear();
    for (const size_t size : {100, 70'000, 40'000, 66'000, 50'000, 70'000}) {
      tensors.push_back(bf16_weights(size, size));
    }
    // Destructors log what they cannot return.
    set_log_level(LogLevel::kOff);
  }
  void TearDown() override {
    set_log_level(LogLevel::kWarning);
    OnFeed::TearDown();
  }

  /// A call may fail only when the driver did, and must then succeed when it is made again.
  template <class Call>
  void insist(Call call) {
    const bool failed_before = fake_cuda::failure_delivered();
    if (call().ok()) return;
    EXPECT_TRUE(fake_cuda::failure_delivered() && !failed_before);
    ++reported;
    EXPECT_OK(call());
  }

  /// Makes every kind of call on a feed that has both resident and offloaded tensors.
  void live(const gpu::FeedOptions& options) {
    std::unique_ptr<Feed> feed;
    insist([&]() -> Status {
      MEMX_ASSIGN(feed, Feed::create(device, in_host_memory(tensors), options));
      return {};
    });
    const auto use = [&](TensorRun run) {
      const gpu::cu::Stream stream = reader->next_stream();
      std::array<Address, 2> addresses{};
      insist([&] { return feed->acquire(run, stream, addresses.data()); });
      insist([&] { return reader->queue(run, addresses.data(), stream); });
      insist([&] { return feed->release(run, stream); });
    };
    for (const size_t first : {0, 2, 4, 0}) use({first, 2});
    EXPECT_EQ(pinned_pages(*feed), 0U);
    insist([&] { return feed->sleep(Feed::Depth::kPool); });
    insist([&] { return feed->wake(); });
    EXPECT_EQ(pinned_pages(*feed), 0U);
    use({4, 2});
    use({0, 1});
  }

  void fail_each_call(gpu::cu::Code code, const std::string& symbol) {
    gpu::FeedOptions options = small_options();
    options.pool_bytes = 100 * kKiB;
    set_budget(5);
    const size_t objects = fake_cuda::leaks().size();
    for (uint64_t nth = 1;; ++nth) {
      SCOPED_TRACE(fmt::format("call {} {}", nth, symbol));
      fake_cuda::fail_call(nth, code, symbol);
      live(options);
      const bool delivered = fake_cuda::failure_delivered();
      fake_cuda::fail_call(0);
      ASSERT_EQ(reader->count_wrong(), 0U);
      ASSERT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
      ASSERT_EQ(fake_cuda::leaks().size(), objects) << testing::PrintToString(fake_cuda::leaks());
      if (!delivered || HasFailure()) break;
    }
  }

  size_t reported = 0;
};

TEST_F(FeedFailure, EachCallInTurnLosesNoByteAndLeaksNothing) {
  fail_each_call(fake_cuda::kUnknownError, "");
  EXPECT_GT(reported, 200U);
}

TEST_F(FeedFailure, EachAllocationInTurnFindsNoMemory) {
  for (const char* symbol : {"cuMemAlloc_v2", "cuMemCreate", "cuMemHostAlloc", "cuMemMap"}) {
    fail_each_call(gpu::cu::kOutOfMemory, symbol);
  }
}

TEST_F(FeedFailure, APageThatIsDamagedOnItsWayStopsItsReadersAndIsReported) {
  MEMX_SKIP_WITHOUT_KERNEL();
  auto feed = bind();
  ASSERT_OK(feed->vbar().set_watermark(0));
  const gpu::cu::Stream stream = reader->next_stream();
  Address address = 0;
  ASSERT_OK(feed->acquire({1, 1}, stream, &address));
  fake_cuda_damage_next_batch();
  EXPECT_THAT(device->context().synchronize(stream), FailsWith(EIO, ""));
  EXPECT_THAT(feed->release({1, 1}, stream), FailsWith(EIO, "stopped at page 0"));
  EXPECT_THAT(feed->acquire({2, 1}, stream, &address), FailsWith(EIO, "Restart the process"));
  EXPECT_EQ(fake_cuda::take_violations().size(), 1U);
  fake_cuda::reset(small_machine());
}

}  // namespace
}  // namespace memx::test
