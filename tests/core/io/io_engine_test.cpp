#include "core/io/io_engine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <future>
#include <latch>
#include <thread>

#include "core/io/pread_engine.h"
#include "core/io/request.h"
#include "core/log.h"
#include "core/sys/memory.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/seccomp.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

using enum IoEngine::Direction;
using enum IoEngine::Kind;
using Caching = sys::File::Caching;

constexpr size_t kBlocks = 2000;
constexpr size_t kFileSize = kBlocks * kDiskBlock - 100;

class IoTest : public ::testing::Test {
 protected:
  IoTest() { write_file(path, contents); }

  /// The whole file in transfers of `step` bytes.
  std::vector<Transfer> transfers(const sys::File& file, size_t step) const {
    std::vector<Transfer> all;
    for (size_t at = 0; at < kFileSize; at += step) {
      const MutableBytes part = buffer.bytes().subspan(at, std::min(step, buffer.size() - at));
      all.push_back({&file, at, part, std::min(step, kFileSize - at)});
    }
    return all;
  }

  bool buffer_holds_file() const {
    return std::ranges::equal(buffer.bytes().first(kFileSize), contents);
  }

  void expect_reads(IoEngine& engine, const sys::File& file, size_t step = kDiskBlock) const {
    std::ranges::fill(buffer.bytes(), std::byte{});
    EXPECT_OK(engine.run(kRead, transfers(file, step)));
    EXPECT_TRUE(buffer_holds_file());
  }

  static void need_uring() {
    const auto engine = IoEngine::create(kUring);
    if (!engine.ok()) GTEST_SKIP() << engine.status().message();
  }

  ScratchDir dir;
  std::string path = dir / "data";
  std::vector<std::byte> contents = random_bytes(kFileSize, 1);
  sys::Mapping buffer = must(sys::Mapping::create(kBlocks * kDiskBlock));
};

class EngineTest : public IoTest,
                   public ::testing::WithParamInterface<std::tuple<IoEngine::Kind, Caching>> {
 protected:
  void SetUp() override {
    if (std::get<0>(GetParam()) == kUring) need_uring();
  }

  static std::unique_ptr<IoEngine> create() {
    return must(IoEngine::create(std::get<0>(GetParam())));
  }

  sys::File create_output() const {
    const int flags = O_RDWR | O_CREAT | (file.direct() ? O_DIRECT : 0);
    return {sys::Descriptor(::open((dir / "out").c_str(), flags, 0600)), dir / "out",
            file.direct()};
  }

  sys::File file = must(sys::File::open(path, std::get<1>(GetParam())));
};

INSTANTIATE_TEST_SUITE_P(
    Both, EngineTest,
    ::testing::Combine(::testing::Values(kUring, kPread),
                       ::testing::Values(Caching::kDirect, Caching::kBuffered)),
    [](const auto& named) {
      return fmt::format("{}{}", std::get<0>(named.param) == kUring ? "Uring" : "Pread",
                         std::get<1>(named.param) == Caching::kDirect ? "Direct" : "Buffered");
    });

TEST_P(EngineTest, ReadsInOneTransferOrInThousands) {
  const auto engine = create();
  EXPECT_EQ(engine->kind(), std::get<0>(GetParam()));
  expect_reads(*engine, file, buffer.size());
  expect_reads(*engine, file, kDiskBlock);
}

TEST_P(EngineTest, ServesManyThreads) {
  const auto engine = create();
  const std::vector<Transfer> all = transfers(file, kDiskBlock);
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (size_t first = 0; first < 8; ++first) {
    threads.emplace_back([&, first] {
      for (size_t i = first; i < all.size(); i += 8) EXPECT_OK(engine->run(kRead, {all[i]}));
    });
  }
  threads.clear();
  EXPECT_TRUE(buffer_holds_file());
}

TEST_P(EngineTest, DestructionWaitsAlsoForWhatCompletionsSubmit) {
  const std::vector<Transfer> all = transfers(file, 16 * kDiskBlock);
  auto owner = create();
  IoEngine& engine = *owner;
  size_t started = 0;
  IoEngine::Completion next = [&](const Status& status) {
    EXPECT_OK(status);
    if (started < all.size()) engine.submit(kRead, {all[started++]}, next);
  };
  next({});
  owner.reset();
  EXPECT_TRUE(buffer_holds_file());
}

TEST_P(EngineTest, AnEmptyRequestEndsOnAnEngineThread) {
  std::thread::id ended_on;
  create()->submit(kRead, {}, [&](const Status& status) {
    EXPECT_OK(status);
    ended_on = std::this_thread::get_id();
  });
  EXPECT_NE(ended_on, std::thread::id());
  EXPECT_NE(ended_on, std::this_thread::get_id());
}

TEST_P(EngineTest, TruncationIsOneFailureThatNamesTheFile) {
  for (const size_t size : {kFileSize - 1, 5 * kDiskBlock, size_t{0}}) {
    ASSERT_EQ(::truncate(path.c_str(), static_cast<off_t>(size)), 0);
    std::atomic<int> completions = 0;
    create()->submit(kRead, transfers(file, kMiB), [&](const Status& status) {
      EXPECT_THAT(status, FailsWith(EIO, path + ": truncated"));
      ++completions;
    });
    EXPECT_EQ(completions, 1);
  }
}

TEST_P(EngineTest, Writes) {
  const sys::File out = create_output();
  std::ranges::copy(contents, buffer.data());
  ASSERT_OK(create()->run(kWrite, transfers(out, 16 * kDiskBlock)));
  EXPECT_TRUE(std::ranges::equal(read_file(out.path()), buffer.bytes()));
}

TEST_P(EngineTest, ARefusedWriteFailsAndTheEngineGoesOn) {
  const auto engine = create();
  EXPECT_THAT(engine->run(kWrite, transfers(file, kMiB)),
              FailsWith(EBADF, path + ": cannot write"));
  expect_reads(*engine, file, kMiB);
}

TEST_P(EngineTest, AWriteThatRunsOutOfRoomHalfWayFails) {
  expect_in_child([&] {
    const sys::File out = create_output();
    const rlimit limit{kMiB, kMiB};
    std::signal(SIGXFSZ, SIG_IGN);
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_THAT(create()->run(kWrite, transfers(out, buffer.size())),
                FailsWith(EFBIG, "out: cannot write"));
  });
}

TEST_P(EngineTest, LeavesLittleInThePageCache) {
  ASSERT_EQ(::fsync(file.fd()), 0);
  file.drop_cache(0, 0);
  const auto engine = create();
  for (const Transfer& read : transfers(file, 75 * kDiskBlock))
    ASSERT_OK(engine->run(kRead, {read}));

  void* view = ::mmap(nullptr, kFileSize, PROT_READ, MAP_SHARED, file.fd(), 0);
  std::vector<unsigned char> cached(divide_up(kFileSize, sys::kernel_page_size()));
  ASSERT_EQ(::mincore(view, kFileSize, cached.data()), 0);
  ::munmap(view, kFileSize);
  EXPECT_LE(std::ranges::count(cached, 1), cached.size() / 4);
}

TEST_F(IoTest, ShortAndDeclinedAttemptsLoseNothing) {
  const sys::File file = must(sys::File::open(path, Caching::kDirect));
  for (const int64_t answer : {-EAGAIN, -EINTR, -ECANCELED, 0, 512, 4096, 5000}) {
    std::ranges::fill(buffer.bytes(), std::byte{});
    std::copy_n(contents.begin(), std::max<int64_t>(answer, 0), buffer.data());
    std::deque<RequestPart> queue;
    std::optional<Status> outcome;
    RequestPart::enqueue(
        kRead, transfers(file, buffer.size()), [&](const Status& status) { outcome = status; },
        queue);
    if (!queue.front().advance(answer)) queue.front().run_blocking();
    EXPECT_OK(outcome.value());
    EXPECT_TRUE(buffer_holds_file()) << answer;
  }
}

TEST_F(IoTest, FallsBackWhereUringIsRefused) {
  const sys::File file = must(sys::File::open(path, Caching::kDirect));
  for (const long call : {SYS_io_uring_setup, SYS_io_uring_enter}) {
    for (const int error : {EPERM, ENOSYS}) {
      expect_in_child([&] {
        refuse_calls({call}, error);
        const Status forced = IoEngine::create(kUring).status();
        EXPECT_THAT(forced.message(), ::testing::HasSubstr("io_uring is not available"));
        EXPECT_THAT(forced.message(), ::testing::HasSubstr("MEMX_IO=auto"));
        const auto engine = must(IoEngine::create(kAuto));
        EXPECT_EQ(engine->kind(), kPread);
        expect_reads(*engine, file, kMiB);
      });
    }
  }
}

class UringTest : public IoTest {
 protected:
  void SetUp() override { need_uring(); }
  sys::File file = must(sys::File::open(path, Caching::kDirect));
};

TEST_F(UringTest, OutlivesARefusalThatStartsInMidFlight) {
  for (const int error : {EPERM, EAGAIN, EBUSY, EINTR}) {
    expect_in_child([&] {
      set_log_level(LogLevel::kOff);
      const auto engine = must(IoEngine::create(kUring));
      std::promise<Status> outcome;
      // Completions run between two calls of the ring, with the other transfers under way.
      engine->submit(kRead, {}, [&](const Status&) { refuse_io_uring(error); });
      engine->submit(kRead, transfers(file, 16 * kDiskBlock),
                     [&](const Status& status) { outcome.set_value(status); });
      EXPECT_OK(outcome.get_future().get());
      EXPECT_TRUE(buffer_holds_file());
      expect_reads(*engine, file, kMiB);
    });
  }
}

// A thread that sleeps in that call is counted as waiting for I/O.
TEST_F(UringTest, SleepsOutsideTheRingWhenIdle) {
  const auto engine = must(IoEngine::create(kUring));
  std::promise<pid_t> thread;
  engine->submit(kRead, transfers(file, kMiB), [&](const Status&) { thread.set_value(gettid()); });
  const std::string state = fmt::format("/proc/self/task/{}/syscall", thread.get_future().get());
  for (int outside = 0, looks = 0; outside < 20;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::ifstream call(state);
    ASSERT_TRUE(call.is_open());
    // It reads "running" unless the thread is off its core.
    if (long number = 0; call >> number) outside += number == SYS_io_uring_enter ? 0 : 1;
    ASSERT_LT(++looks, 10'000) << "it stays in io_uring_enter";
  }
  expect_reads(*engine, file, kMiB);
}

TEST_F(UringTest, IsChosenUnprivilegedWithATinyMemlockLimit) {
  expect_in_child([&] {
    constexpr uid_t kNobody = 65534;
    const rlimit limit{64 * kKiB, 64 * kKiB};
    ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    // Root is exempt from the limit.
    ASSERT_TRUE(::getuid() != 0 || ::setuid(kNobody) == 0);
    const auto engine = must(IoEngine::create(kAuto));
    EXPECT_EQ(engine->kind(), kUring);
    expect_reads(*engine, file, kMiB);
  });
}

TEST_F(UringTest, HasAThousandReadsUnderWay) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const sys::File pipe(sys::Descriptor(ends[0]), "pipe", false);
  const sys::Descriptor other_end(ends[1]);
  std::vector<std::byte> bytes(1000);
  std::vector<Transfer> stuck;
  stuck.reserve(bytes.size());
  for (std::byte& byte : bytes) stuck.push_back({&pipe, 0, {&byte, 1}, 1});

  auto engine = must(IoEngine::create(kUring));
  engine->submit(kRead, stuck, [](const Status& status) { EXPECT_OK(status); });
  std::promise<Status> last;
  engine->submit(kRead, transfers(file, kMiB),
                 [&](const Status& status) { last.set_value(status); });
  EXPECT_EQ(last.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);

  const std::vector<std::byte> ones(bytes.size(), std::byte{1});
  EXPECT_EQ(::write(other_end.get(), ones.data(), ones.size()), ones.size());
  engine.reset();
  EXPECT_EQ(bytes, ones);
}

TEST_F(IoTest, OnManyCoresThePreadEngineHasManyReadsUnderWay) {
  constexpr int kAtOnce = 64;
  std::latch all_running(kAtOnce);
  std::atomic<int> met = 0;
  auto engine = must(create_pread_engine(128));
  for (int i = 0; i < kAtOnce; ++i) {
    engine->submit(kRead, {}, [&](const Status&) {
      all_running.count_down();
      for (int looks = 0; looks < 3000 && !all_running.try_wait(); ++looks) ::usleep(1000);
      met += all_running.try_wait() ? 1 : 0;
    });
  }
  engine.reset();
  EXPECT_EQ(met, kAtOnce);
}

}  // namespace
}  // namespace memx::test
