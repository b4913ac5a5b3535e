// Prefetching from a source that is slow to read.
#include <sys/mman.h>

#include <csignal>
#include <future>

#include "core/fork_lock.h"
#include "tests/gpu/feed/fixture.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

/// Tensor 1 cannot be read until open() is called; whoever tries waits.
class SlowSource : public OnFeed {
 protected:
  static constexpr size_t kSize = 2 * kVbarPage;

  void SetUp() override {
    OnFeed::SetUp();
    tensors = {bf16_weights(kSize, 0), bf16_weights(kSize, 1), bf16_weights(kSize, 2)};
    slow = static_cast<std::byte*>(
        mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    std::ranges::copy(tensors[1], slow);
    ASSERT_EQ(mprotect(slow, kSize, PROT_NONE), 0);
    touched = false;
    struct sigaction waiting = {};
    waiting.sa_handler = [](int) {
      touched = true;
      usleep(1000);
    };
    ASSERT_EQ(sigaction(SIGSEGV, &waiting, &previous), 0);

    std::vector<gpu::HostTensor> sources = in_host_memory(tensors);
    sources[1].data = slow;
    feed = must(Feed::create(device, sources, small_options()));
    // A release that did the reading itself would never return.
    alarm(60);
  }
  void TearDown() override {
    open();
    feed.reset();
    alarm(0);
    sigaction(SIGSEGV, &previous, nullptr);
    munmap(slow, kSize);
    OnFeed::TearDown();
  }

  void start_prefetch() {
    reader->read(*feed, {0, 1});
    while (!touched) std::this_thread::yield();
  }
  void open() const { mprotect(slow, kSize, PROT_READ); }

  /// That `call` goes on only when the source can be read.
  template <class Call>
  void expect_to_wait(Call call) {
    auto result = std::async(std::launch::async, call);
    EXPECT_EQ(result.wait_for(50ms), std::future_status::timeout);
    open();
    result.get();
  }

  static inline std::atomic<bool> touched;
  std::byte* slow = nullptr;
  struct sigaction previous = {};
  std::unique_ptr<Feed> feed;
};

TEST_F(SlowSource, HoldsUpOnlyWhoeverWantsThatTensor) {
  start_prefetch();
  reader->read(*feed, {0, 1});
  EXPECT_EQ(reader->count_wrong(), 0U);
  expect_to_wait([&] { reader->read(*feed, {1, 1}); });
  EXPECT_GE(feed->stats().prefetched_bytes, kSize);
}

TEST_F(SlowSource, IsPrefetchedIntoATemporaryToo) {
  ASSERT_OK(feed->vbar().set_watermark(0));
  start_prefetch();
  expect_to_wait([&] { reader->read(*feed, {1, 2}); });
}

TEST_F(SlowSource, IsNoLongerReadOnceTheFeedSleeps) {
  start_prefetch();
  expect_to_wait([&] { EXPECT_OK(feed->sleep(Feed::Depth::kDisk)); });
  EXPECT_EQ(fake_cuda::used_bytes(0), 0U);
}

TEST_F(SlowSource, IsNoLongerReadOnceTheFeedHasGone) {
  start_prefetch();
  expect_to_wait([&] { feed.reset(); });
}

TEST_F(SlowSource, IsNotBeingReadDuringAFork) {
  start_prefetch();
  expect_to_wait([] {
    NoFork::close();
    NoFork::reopen();
  });
}

TEST_F(SlowSource, IsNotBeingReadDuringExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave = [&] {
    // Handlers run in the reverse order, so this one runs where the driver's would.
    static std::atomic<bool> opened = false;
    std::atexit([] { _exit(opened ? 0 : 1); });
    start_prefetch();
    std::thread([&] {
      std::this_thread::sleep_for(50ms);
      opened = true;
      open();
    }).detach();
    std::exit(2);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(0), "");
}

TEST(Errand, MayCallTheLibraryWhileAForkWaitsForIt) {
  std::mutex mutex;
  gpu::Errand errand("test");
  std::unique_lock lock(mutex);
  errand.start(mutex, [](gpu::Errand::Lock&) {
    const NoFork as_in_any_call;
    return false;
  });
  auto fork = std::async(std::launch::async, [] {
    NoFork::close();
    NoFork::reopen();
  });
  EXPECT_EQ(fork.wait_for(50ms), std::future_status::timeout);
  lock.unlock();
  MEMX_CHECK(fork.wait_for(60s) == std::future_status::ready);
  lock.lock();
  errand.stop(lock);
}

}  // namespace
}  // namespace memx::test
