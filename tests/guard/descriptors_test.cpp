// Programs that close and replace descriptors which they did not open.
#include <sys/syscall.h>

#include <thread>

#include "tests/guard/fixture.h"
#include "tests/support/quiet_forks.h"

namespace memx::test {
namespace {

using testing::HasSubstr;

constexpr int kNumbers = 100;

class Descriptors : public GuardTest {
 protected:
  /// A model and an allocation that are both mostly on disk.
  struct Memory {
    bool is_right() const {
      const bool was_right = noise.is(1);
      noise.fill(2);
      noise.fill(1);
      return was_right && noise.is(1) && same(tensor_bytes(model, "large"), sample().large);
    }

    OpenModel model = open_model(sample().source);
    Noise noise{kBudget + 8 * kMiB, 1};
  };

  /// The program's own file, which must stay as it is.
  std::string precious() const {
    write_file(dir / "precious", sample().small);
    return dir / "precious";
  }
};
MEMX_IN_EACH_BACKEND(Descriptors);

void close_in_each_way() {
  for (int fd = 3; fd < kNumbers; ++fd) ::close(fd);
  EXPECT_EQ(::close_range(3, ~0U, 0), 0);
  ::closefrom(3);
}

void replace_all(const std::string& path) {
  const int own = ::open(path.c_str(), O_RDWR);
  for (int fd = own + 1; fd < kNumbers; ++fd) {
    ASSERT_EQ(fd % 2 == 0 ? ::dup2(own, fd) : ::dup3(own, fd, O_CLOEXEC), fd);
  }
}

TEST_P(Descriptors, MayAllBeClosedAndReplacedBeforeAndAfterAFork) {
  run([&] {
    const std::string path = precious();
    const Memory memory;
    const auto start_afresh = [&] {
      const int high = ::fcntl(STDERR_FILENO, F_DUPFD, 2 * kNumbers);
      close_in_each_way();
      EXPECT_EQ(::fcntl(high, F_GETFD), -1);
      replace_all(path);
      EXPECT_TRUE(memory.is_right());
      for (int fd = 3; fd < kNumbers; ++fd) EXPECT_EQ(::lseek(fd, 0, SEEK_CUR), 0) << fd;
    };
    start_afresh();
    EXPECT_EQ(outcome_of(spawn([&] {
                start_afresh();
                replace_all(path);
              })),
              0);
    memory.noise.free();
    ASSERT_EQ(memx_runtime_trim(0, nullptr), 0);
    EXPECT_EQ(read_file(path), sample().small);
  });
}

TEST_P(Descriptors, MayBeClosedAndReplacedWhileThePagerIsBusy) {
  run([&] {
    const std::string path = precious();
    const uint64_t before = counters().disk_read_bytes;
    {
      const Churn churn(kBudget + 8 * kMiB);
      for (int round = 0; round < 20 || counters().disk_read_bytes < before + 2 * kBudget;
           ++round) {
        ::closefrom(3);
        const int own = ::open(path.c_str(), O_RDWR);
        // Each number only for a moment, so that memx's descriptors are driven round and round.
        for (int fd = own + 1; fd < kNumbers; ++fd) {
          ASSERT_EQ(::dup2(own, fd), fd);
          ASSERT_EQ(::lseek(fd, 0, SEEK_CUR), 0);
          ASSERT_EQ(::close(fd), 0);
        }
      }
    }
    EXPECT_EQ(read_file(path), sample().small);
  });
}

TEST_P(Descriptors, MayBeReplacedWhileAnotherThreadForks) {
  run([&] {
    forks_wait_for_quiet = false;
    const Memory memory;
    const int own = ::open(precious().c_str(), O_RDWR);
    const std::jthread mover([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        for (int fd = own + 1; fd < kNumbers; ++fd) {
          ASSERT_EQ(::dup2(own, fd), fd);
          ASSERT_EQ(::close(fd), 0);
        }
      }
    });
    const Bytes tensor = tensor_bytes(memory.model, "large").first(kPageSize);
    const auto read_from_disk = [&] {
      EXPECT_TRUE(same(tensor, Bytes(sample().large).first(kPageSize)));
    };
    for (int round = 0; round < 50; ++round) ASSERT_EQ(outcome_of(spawn(read_from_disk)), 0);
  });
}

TEST_P(Descriptors, TheStandardStreamsAreNeverTaken) {
  run([] {
    const int log = ::dup(STDOUT_FILENO);
    for (int fd = 0; fd <= 2; ++fd) ::close(fd);
    const Memory memory;
    const bool right = memory.is_right();
    int open_streams = 0;
    for (int fd = 0; fd <= 2; ++fd) open_streams += ::fcntl(fd, F_GETFD) >= 0 ? 1 : 0;
    ::dup2(log, STDOUT_FILENO);
    EXPECT_TRUE(right);
    EXPECT_EQ(open_streams, 0);
  });
}

TEST_P(Descriptors, AChildOfVforkChangesOnlyItsOwn) {
  run([&] {
    const Memory memory;
    // NOLINTBEGIN(clang-analyzer-*,bugprone-unsafe-functions): this is what CPython does.
    const pid_t child = ::vfork();
    if (child == 0) {
      for (int fd = 3; fd < kNumbers; ++fd) ::dup2(STDERR_FILENO, fd);
      std::signal(SIGSEGV, SIG_IGN);
      ::close_range(3, ~0U, 0);
      ::_exit(0);
    }
    // NOLINTEND(clang-analyzer-*,bugprone-unsafe-functions)
    EXPECT_EQ(outcome_of(child), 0);
    EXPECT_TRUE(memory.is_right());
    EXPECT_NE(std::signal(SIGSEGV, SIG_DFL), SIG_IGN);
  });
}

TEST_P(Descriptors, RawCallsEndInAMessageAndNeverInZerosOrAForeignWrite) {
  enum class Habit { kClose, kReplace, kCloseInAChild, kCloseUnguarded };
  using enum Habit;
  for (const Habit habit : {kClose, kReplace, kCloseInAChild, kCloseUnguarded}) {
    const int ending = outcome([&] {
      const std::string path = precious();
      ::dup2(::open((dir / "log").c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0666), STDERR_FILENO);
      if (habit == kCloseUnguarded) ::setenv("MEMX_GUARD", "off", 1);
      const Memory memory;
      if (const pid_t child = habit == kCloseInAChild ? ::fork() : 0; child != 0) {
        ::raise(-outcome_of(child));
        ::_exit(1);
      }
      habit == kCloseUnguarded ? ::close_range(3, ~0U, 0) : ::syscall(SYS_close_range, 3, ~0U, 0);
      const int own = ::open(path.c_str(), O_RDWR);
      for (int fd = own + 1; habit == kReplace && fd < kNumbers; ++fd)
        ::syscall(SYS_dup3, own, fd, 0);
      ::_exit(memory.is_right() ? 0 : 1);
    });
    SCOPED_TRACE(static_cast<int>(habit));
    EXPECT_EQ(ending, -SIGABRT);
    const std::vector<std::byte> log = read_file(dir / "log");
    EXPECT_THAT(std::string(reinterpret_cast<const char*>(log.data()), log.size()),
                HasSubstr("closed or replaced one of memx's file descriptors"));
    EXPECT_EQ(read_file(dir / "precious"), sample().small);
  }
}

TEST_P(Descriptors, AChildMayCloseThemByARawCallAndExec) {
  run([] {
    const Noise noise(kMiB, 1);
    EXPECT_EQ(0, outcome_of(spawn([] {
                ::syscall(SYS_close_range, 3, ~0U, 0);
                ::usleep(20'000);
                ::execl("/bin/sh", "sh", "-c", "exit 0", nullptr);
                ADD_FAILURE();
              })));
  });
}

}  // namespace
}  // namespace memx::test
