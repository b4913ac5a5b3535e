// Processes that share a model: how they meet, and what their ends do to each other.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <random>
#include <set>
#include <thread>

#include "tests/lib/child_process.h"
#include "tests/support/commons.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

constexpr uid_t kNobody = 65534;

/// Tells across a fork that something has happened.
class Flag {
 public:
  Flag() = default;
  Flag(const Flag&) = delete;
  ~Flag() { ::munmap(count_, sizeof *count_); }

  void raise() const { ++*count_; }
  void await(int count = 1) const {
    while (*count_ < count) std::this_thread::sleep_for(1ms);
  }

 private:
  std::atomic<int>* count_ = static_cast<std::atomic<int>*>(
      ::mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

class Workers : public BackendTest {
 protected:
  /// A process that has not inherited memx. It ends with its parent.
  pid_t worker(const std::function<void()>& body, uint64_t budget = 128 * kMiB) const {
    return spawn([&] {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ASSERT_OK(call(memx_set("faults", GetParam())));
      ASSERT_OK(call(memx_set_budget(budget)));
      body();
    });
  }

  static bool is_right(const OpenModel& model) {
    return same(tensor_bytes(model, "large"), sample().large);
  }

  static bool is_right_as_matrix(const OpenModel& model) {
    const Bytes large = tensor_bytes(model, "large");
    std::vector<std::byte> copy(large.size());
    return memx_copy_matrix(large.data(), large.size(), copy.data()) == 0 &&
           same(copy, sample().large);
  }

  /// One that has all of the model, and then only waits.
  pid_t idle_worker(const std::string& path) const {
    const Flag ready;
    const pid_t pid = worker([&] {
      const OpenModel model = open_model(path);
      EXPECT_TRUE(is_right(model));
      ready.raise();
      for (;;) ::pause();
    });
    ready.await();
    return pid;
  }

  static void end(pid_t pid) {
    ::kill(pid, SIGKILL);
    EXPECT_EQ(outcome_of(pid), -SIGKILL);
  }

  static bool commons_falls_below(uint64_t bytes) {
    for (int waits = 0; waits < 2000 && commons_bytes() >= bytes; ++waits) {
      std::this_thread::sleep_for(10ms);
    }
    return commons_bytes() < bytes;
  }
};
INSTANTIATE_TEST_SUITE_P(Backends, Workers, testing::Values("uffd", "signal"), backend_name);

TEST_P(Workers, ThatStartTogetherComeToOneCopy) {
  const Flag go, loaded;
  std::vector<pid_t> workers(4);
  for (pid_t& pid : workers) {
    pid = worker([&] {
      go.await();
      const OpenModel model = open_model(sample().capsule);
      EXPECT_TRUE(is_right(model));
      loaded.raise();
      loaded.await(5);
    });
  }
  go.raise();
  loaded.await(4);
  std::set<ino_t> inodes;
  for (const pid_t pid : workers) {
    for (const auto& [inode, path] : open_commons(pid)) inodes.insert(inode);
    EXPECT_NEAR(static_cast<double>(commons_bytes(pid)), Sample::kLargeSize, 3e6);
  }
  EXPECT_EQ(inodes.size(), 1U);
  loaded.raise();
  for (const pid_t pid : workers) EXPECT_EQ(outcome_of(pid), 0);
}

TEST_P(Workers, TakeFromOneThatIsStoppedAndFreeWhatItLeavesWhenKilled) {
  const pid_t first = idle_worker(sample().source);
  ::kill(first, SIGSTOP);
  const Flag taken;
  const pid_t second = worker([&] {
    const OpenModel model = open_model(sample().source);
    EXPECT_TRUE(is_right(model));
    EXPECT_EQ(counters().disk_read_bytes, 0U);
    EXPECT_GE(counters().shared_bytes, Sample::kLargeSize);
    ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));
    EXPECT_GE(commons_bytes(), Sample::kLargeSize);
    taken.raise();
    EXPECT_TRUE(commons_falls_below(64 * kKiB));
    EXPECT_TRUE(is_right(model));
  });
  taken.await();
  end(first);
  EXPECT_EQ(outcome_of(second), 0);
}

TEST_P(Workers, ThatAreKilledOrStoppedAtAnyMomentHarmNoOther) {
  const auto churn = [&](uint64_t seed, const std::function<bool()>& goes_on) {
    std::mt19937_64 random(seed);
    const OpenModel model = open_model(sample().source, seed % 2 == 0 ? MEMX_MODEL_WRITABLE : 0);
    while (goes_on()) {
      if (!(random() % 2 == 0 ? is_right(model) : is_right_as_matrix(model))) ::_exit(2);
      const uint32_t depth = random() % 3 == 0 ? MEMX_SLEEP_POOL : MEMX_SLEEP_DISK;
      if (random() % 2 == 0) {
        ASSERT_OK(call(memx_model_sleep(model.get(), depth)));
      }
    }
    ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));
    // One that is killed just as it makes room for a chunk leaves part of a huge page.
    EXPECT_TRUE(commons_falls_below(kFrameSize));
  };
  const std::string done = dir / "done";
  const pid_t survivor = worker([&] { churn(0, [&] { return !std::filesystem::exists(done); }); });
  std::mt19937_64 random(1);
  std::vector<pid_t> stopped;
  for (uint64_t seed = 1; seed <= 24; ++seed) {
    const pid_t victim = worker([&] { churn(seed, [] { return true; }); }, (20 + seed * 3) * kMiB);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 150'000));
    if (seed % 4 != 0) {
      end(victim);
    } else {
      ::kill(victim, SIGSTOP);
      stopped.push_back(victim);
    }
  }
  EXPECT_EQ(outcome_of(worker([] { EXPECT_TRUE(is_right(open_model(sample().source))); })), 0);
  for (const pid_t victim : stopped) end(victim);
  write_file(done, "");
  EXPECT_EQ(outcome_of(survivor), 0);
}

TEST_P(Workers, AForkedChildKeepsWhatItsParentGivesUp) {
  for (const auto& use : {is_right, is_right_as_matrix}) {
    const pid_t parent = worker([&] {
      const OpenModel model = open_model(sample().source, MEMX_MODEL_WRITABLE);
      ASSERT_TRUE(use(model));
      const Flag slept;
      const pid_t child = spawn([&] {
        slept.await();
        EXPECT_TRUE(use(model));
        EXPECT_EQ(counters().disk_read_bytes, 0U);
        EXPECT_GT(counters().shared_bytes, Sample::kLargeSize * 7 / 10);
        tensor_bytes(model, "large")[kFrameSize] ^= std::byte{1};
        EXPECT_FALSE(use(model));
      });
      ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));
      slept.raise();
      EXPECT_EQ(outcome_of(child), 0);
      EXPECT_TRUE(commons_falls_below(64 * kKiB));
      EXPECT_TRUE(use(model));
    });
    EXPECT_EQ(outcome_of(parent), 0);
  }
}

TEST_P(Workers, AChildThatCannotGetLocksOfItsOwnStillReadsTheRightBytes) {
  const pid_t parent = worker([&] {
    const OpenModel model = open_model(sample().source);
    ASSERT_TRUE(is_right(model));
    const Flag slept;
    // Taking every seat leaves none for the child.
    const int file = ::open(open_commons().begin()->second.c_str(), O_RDWR);
    flock seats{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 1, .l_len = 254, .l_pid = 0};
    ASSERT_EQ(::fcntl(file, F_OFD_SETLK, &seats), 0);
    const pid_t child = spawn([&] {
      slept.await();
      EXPECT_TRUE(is_right(model));
    });
    ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));
    EXPECT_LT(commons_bytes(), 64 * kKiB);
    slept.raise();
    EXPECT_EQ(outcome_of(child), 0);
    EXPECT_TRUE(is_right(model));
  });
  EXPECT_EQ(outcome_of(parent), 0);
}

TEST_P(Workers, OfAnotherUserNeitherGetNorSupplyPages) {
  if (::geteuid() != 0) GTEST_SKIP() << "being two users needs root";
  std::filesystem::permissions(dir.path(), std::filesystem::perms::all);
  const std::string path = dir / "model.safetensors";
  std::filesystem::copy_file(sample().source, path);
  std::filesystem::permissions(path, std::filesystem::perms::all);
  const auto reads_it_all = [&] {
    const OpenModel model = open_model(path);
    EXPECT_TRUE(is_right(model));
    EXPECT_GE(counters().disk_read_bytes, Sample::kLargeSize);
    EXPECT_EQ(counters().shared_bytes, 0U);
    EXPECT_GE(commons_bytes(), Sample::kLargeSize);
  };
  const pid_t of_root = idle_worker(path);
  const std::string roots = open_commons(of_root).begin()->second;
  const Flag step;
  const pid_t of_nobody = worker([&] {
    ASSERT_EQ(::setuid(kNobody), 0);
    ::prctl(PR_SET_DUMPABLE, 1);
    EXPECT_EQ(::open(roots.c_str(), O_RDONLY), -1);
    reads_it_all();
    const OpenModel model = open_model(path);
    EXPECT_TRUE(is_right(model));
    step.raise();
    step.await(2);
  });
  step.await();
  end(of_root);
  EXPECT_EQ(outcome_of(worker(reads_it_all)), 0);
  step.raise();
  EXPECT_EQ(outcome_of(of_nobody), 0);
}

TEST_P(Workers, WorkAloneWhereTheyCannotShare) {
  const pid_t first = idle_worker(sample().source);
  const std::pair<decltype(RLIMIT_AS), rlim_t> limits[] = {{RLIMIT_FSIZE, kGiB},
                                                           {RLIMIT_NOFILE, 60}};
  for (const auto& [resource, most] : limits) {
    const rlimit limit{most, most};
    const auto kind = resource;
    const pid_t limited = worker([&] {
      ASSERT_EQ(::setrlimit(kind, &limit), 0);
      const OpenModel model = open_model(sample().source);
      EXPECT_TRUE(is_right(model));
      EXPECT_TRUE(open_commons().empty());
    });
    EXPECT_EQ(outcome_of(limited), 0);
  }
  end(first);
}

}  // namespace
}  // namespace memx::test
