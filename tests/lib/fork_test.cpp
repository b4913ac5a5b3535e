// What a forked child and its parent see of each other.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>
#include <thread>

#include "tests/lib/child_process.h"
#include "tests/support/fork_skips.h"

namespace memx::test {
namespace {

using Fork = BackendTest;
INSTANTIATE_TEST_SUITE_P(Backends, Fork,
                         testing::Values("uffd-move", "uffd-copy", "signal", "signal-copy"),
                         backend_name);

/// Lets one process wait for another.
class Baton {
 public:
  Baton() { EXPECT_EQ(::pipe(ends_.data()), 0); }
  void pass() const { EXPECT_EQ(::write(ends_[1], "", 1), 1); }
  void await() const {
    char byte = 0;
    EXPECT_EQ(::read(ends_[0], &byte, 1), 1);
  }

 private:
  std::array<int, 2> ends_{};
};

size_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// What this process's files in the folder take, named or not.
uint64_t disk_use(const std::string& folder) {
  uint64_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    struct stat facts{};
    if (std::filesystem::read_symlink(entry, gone).string().starts_with(folder) &&
        ::stat(entry.path().c_str(), &facts) == 0) {
      bytes += facts.st_blocks * 512;
    }
  }
  return bytes;
}

void crash_by_default() { std::signal(SIGSEGV, SIG_DFL); }

/// A child does to this frame what khugepaged may, before memx's hook has run.
void* frame_to_collapse = nullptr;
void register_earliest_hook() {
  ::pthread_atfork(nullptr, nullptr, [] {
    constexpr int kCollapse = 25;
    if (frame_to_collapse != nullptr) ::madvise(frame_to_collapse, kFrameSize, kCollapse);
  });
}
[[gnu::used, gnu::section(".preinit_array")]] void (*before_libraries)() = register_earliest_hook;

TEST_P(Fork, TheKernelDoesNotFillTheGapsOfAChildsFrameWithZeros) {
  run([] {
    const Noise noise(2 * kFrameSize, 1);
    std::byte* start = noise.bytes().data();
    std::byte* frame = start + -reinterpret_cast<uintptr_t>(start) % kFrameSize;
    ASSERT_OK(call(memx_hold(frame, 1)));
    ASSERT_OK(call(memx_sleep(frame, kFrameSize, MEMX_SLEEP_POOL)));
    frame_to_collapse = frame;
    EXPECT_EQ(0, outcome_of(spawn([&] { EXPECT_TRUE(noise.is(1)); })));
  });
}

TEST_P(Fork, AChildForksWhileAnotherThreadsCallMakesItsFirstFault) {
  run([] {
    // Reading this empty name keeps the call waiting until the fork has begun, and then faults.
    void* name = ::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static const Baton inside;
    static const std::byte* missing = nullptr;
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      inside.pass();
      ::usleep(200'000);
      touch(missing);
      ::mprotect(info->si_addr, 1, PROT_READ);
    };
    ::sigaction(SIGSEGV, &action, nullptr);
    const Noise noise(kMiB, 1);
    missing = noise.bytes().data();
    ASSERT_OK(call(memx_sleep(noise.bytes().data(), kMiB, MEMX_SLEEP_POOL)));
    EXPECT_EQ(0, outcome_of(spawn([&] {
                const std::jthread caller([&] { memx_set(static_cast<char*>(name), ""); });
                inside.await();
                EXPECT_EQ(0, outcome_of(spawn([&] { EXPECT_TRUE(noise.is(1)); })));
              })));
  });
}

TEST_P(Fork, TheChildKeepsThatMomentWhateverTheParentWritesFreesAndSpills) {
  run([&] {
    const Noise first(kBudget, 1), second(kBudget, 2);
    const OpenModel model = open_model(sample().capsule, MEMX_MODEL_WRITABLE);
    const MutableBytes weights = tensor_bytes(model, "large");
    std::vector<std::byte> expected = sample().large;
    for (size_t at = 0; at < weights.size(); at += 100'000)
      weights[at] = expected[at] = std::byte{7};
    ASSERT_GT(counters().spilled_bytes, kBudget / 2);

    const Baton baton;
    const pid_t child = spawn([&] {
      baton.await();
      EXPECT_TRUE(first.is(1));
      EXPECT_TRUE(second.is(2));
      EXPECT_TRUE(same(weights, expected));
      first.fill(5);
      EXPECT_TRUE(Noise(kBudget, 6).is(6));
      EXPECT_TRUE(first.is(5));
      EXPECT_EQ(counters().overdrafts, 0U);
    });
    first.fill(3);
    second.free();
    std::ranges::fill(weights, std::byte{1});
    const Noise third(2 * kBudget, 4);
    baton.pass();
    EXPECT_EQ(outcome_of(child), 0);
    EXPECT_TRUE(first.is(3));
    EXPECT_TRUE(third.is(4));
    EXPECT_EQ(std::ranges::count(weights, std::byte{1}), std::ssize(weights));
    EXPECT_EQ(counters().overdrafts, 0U);
    EXPECT_LE(counters().peak_used_bytes, kBudget + 3 * kFrameSize);
  });
}

TEST_P(Fork, AGrandchildOutlivesItsParentAndReadsBothAncestorsFiles) {
  run([&] {
    const Noise old(2 * kBudget, 1);
    const Baton go, done;
    EXPECT_EQ(0, outcome_of(spawn([&] {
                const Noise young(2 * kBudget, 2);
                spawn([&] {
                  go.await();
                  if (old.is(1) && young.is(2)) write_file(dir / "right", "");
                  done.pass();
                });
                young.fill(3);
              })));
    old.fill(4);
    old.fill(5);
    go.pass();
    done.await();
    EXPECT_TRUE(std::filesystem::exists(dir / "right"));
  });
}

TEST_P(Fork, DiskSpaceComesBackWhenTheChildHasGone) {
  run([&] {
    const Noise noise(3 * kBudget, 1);
    const Baton baton;
    const pid_t child = spawn([&] { baton.await(); });
    noise.free();
    ASSERT_EQ(memx_runtime_trim(~0U, nullptr), 0);
    EXPECT_GT(disk_use(dir.path()), kBudget);
    baton.pass();
    EXPECT_EQ(outcome_of(child), 0);
    for (int i = 0; i < 600 && disk_use(dir.path()) > kFrameSize; ++i) ::usleep(50'000);
    EXPECT_LE(disk_use(dir.path()), kFrameSize);
  });
}

TEST_P(Fork, AReadOnlyModelStaysReadOnlyAndTheChildCountsForItself) {
  run([&] {
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    ASSERT_TRUE(same(weights, sample().large));
    ASSERT_OK(call(memx_model_hold(model.get(), weights.data(), kPageSize)));
    EXPECT_EQ(0, outcome_of(spawn([&] {
                EXPECT_EQ(counters().faults, 0U);
                EXPECT_STREQ(counters().fault_backend, GetParam());
                EXPECT_TRUE(same(weights, sample().large));
                EXPECT_OK(call(memx_model_release(model.get(), weights.data(), kPageSize)));
                EXPECT_TRUE(same(tensor_bytes(open_model(sample().source), "large"), weights));
              })));
    EXPECT_EQ(-SIGABRT, outcome_of(spawn([&] { weights[0] = std::byte{1}; })));
    EXPECT_TRUE(same(weights, sample().large));
  });
}

TEST_P(Fork, WhileOtherThreadsFaultAndCall) {
  SKIP_FORK_UNDER_ASAN();
  run([&] {
    const Noise steady(kBudget / 2, 1);
    const OpenModel model = open_model(sample().capsule);
    std::atomic<bool> stop = false;
    const auto until_stopped = [&](auto step) {
      return std::jthread([&stop, step] {
        for (uint64_t round = 2; !stop; ++round) step(round);
      });
    };
    const std::jthread reader = until_stopped(
        [&](uint64_t) { EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large)); });
    const std::jthread writer = until_stopped([](uint64_t round) {
      const Noise noise(5 * kMiB, round);
      EXPECT_OK(call(memx_sleep(noise.bytes().data(), 5 * kMiB, round % 2)));
      EXPECT_TRUE(noise.is(round));
      noise.free();
    });
    for (int i = 0; i < 10; ++i) {
      EXPECT_EQ(0, outcome_of(spawn([&] {
                  EXPECT_TRUE(steady.is(1));
                  EXPECT_TRUE(Noise(kMiB, 9).is(9));
                  EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large));
                })));
    }
    stop = true;
  });
}

TEST_P(Fork, AChildThatDoesNotUseMemxHasOnlySleepingThreadsAndLeavesNothingOpen) {
  run([&] {
    const Noise noise(2 * kBudget, 1);
    const auto fork_twice = [] {
      // Its own, the one that waits for a fault, and the one that anchors a userfaultfd.
      const size_t threads = std::string_view(GetParam()).starts_with("uffd") ? 3 : 2;
      EXPECT_EQ(entries_in("/proc/self/task"), threads);
      EXPECT_EQ(0, outcome_of(spawn([&] { EXPECT_EQ(entries_in("/proc/self/task"), threads); })));
    };
    EXPECT_EQ(outcome_of(spawn(fork_twice)), 0);
    const size_t before = entries_in("/proc/self/fd");
    for (int i = 0; i < 20; ++i) EXPECT_EQ(outcome_of(spawn([] {})), 0);
    EXPECT_LE(entries_in("/proc/self/fd"), before + 1);
  });
}

TEST_P(Fork, AChildMayCloseEveryDescriptorAndExec) {
  run([&] {
    const Noise noise(2 * kBudget, 1);
    for (int pause = 0; pause < 20'000; pause += 2000) {
      EXPECT_EQ(0, outcome_of(spawn([&] {
                  ::closefrom(3);
                  ::usleep(pause);
                  ::execl("/bin/sh", "sh", "-c", "exit 0", nullptr);
                  ADD_FAILURE();
                })));
    }
    EXPECT_TRUE(noise.is(1));
  });
}

TEST_P(Fork, AChildThatCannotResumeGetsErrorsAndNeverZeros) {
  run([&] {
    crash_by_default();
    const Noise noise(2 * kBudget, 1);
    EXPECT_EQ(-SIGSEGV, outcome_of(spawn([&] {
      refuse_calls({SYS_epoll_create1}, EMFILE);
      if (!testing::Value(call(memx_set_budget(0)), FailsWith(ENOTSUP, "epoll_create1"))) return;
      noise.free();
      touch(noise.bytes().data());
    })));
    EXPECT_EQ(-SIGSEGV, outcome_of(spawn([&] {
      refuse_calls({SYS_epoll_create1}, EMFILE);
      EXPECT_TRUE(noise.is(1));
    })));
  });
}

TEST_P(Fork, AChildMadeWithoutTheHooksCrashesAndNeverReadsZeros) {
  run([&] {
    crash_by_default();
    const Noise noise(2 * kBudget, 1);
    EXPECT_EQ(outcome_of(spawn([] {})), 0);
    const auto child = static_cast<pid_t>(::syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    if (child == 0) ::_exit(noise.is(1) ? 0 : 1);
    EXPECT_EQ(outcome_of(child), -SIGSEGV);
  });
}

TEST_P(Fork, ExitWithLiveMemoryAndRunningThreadsIsClean) {
  run([&] {
    static const Noise noise(2 * kBudget, 1);
    const auto leave = [] {
      for (int i = 0; i < 4; ++i) {
        std::thread([] {
          while (noise.is(1)) {
          }
          ::_exit(1);
        }).detach();
      }
      ::usleep(50'000);
      // The test program's own destructors would remove its files.
      std::atexit([] { ::_exit(noise.is(1) ? 0 : 2); });
      std::exit(3);
    };
    EXPECT_EQ(outcome_of(spawn(leave)), 0);
    leave();
  });
}

}  // namespace
}  // namespace memx::test
