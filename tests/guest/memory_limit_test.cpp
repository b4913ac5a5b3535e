// Processes with no settings, in a cgroup that allows a third of what each of them uses.
#include <fmt/core.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "core/text.h"
#include "tests/guest/fixtures.h"
#include "tests/support/bus_errors.h"
#include "tests/support/commons.h"
#include "tests/support/seccomp.h"

namespace memx::test {
namespace {

/// Docker's refusals, and no /dev/userfaultfd to get round them.
void enter_container() {
  ASSERT_EQ(::unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(::mount("dev", "/dev", "tmpfs", 0, nullptr), 0);
  refuse_like_docker();
}

void end_worker(pid_t worker) {
  ::kill(worker, SIGKILL);
  int status = 0;
  ::waitpid(worker, &status, 0);
  EXPECT_EQ(status, SIGKILL);
}

class MemoryLimit : public testing::Test {
 protected:
  MemoryLimit() {
    std::filesystem::create_directory(group_);
    write_file(group_ + "/memory.max", std::to_string(limit));
  }
  ~MemoryLimit() override { ::rmdir(group_.c_str()); }

  /// Runs `body(number)` in that many processes at once, and returns their wait statuses.
  std::vector<int> run(size_t processes, const std::function<void(size_t)>& body) const {
    std::fflush(nullptr);
    for (size_t number = 0; number < processes; ++number) {
      if (::fork() != 0) continue;
      write_file(group_ + "/cgroup.procs", "0");
      EXPECT_NO_THROW(body(number));
      std::fflush(nullptr);
      ::_exit(HasFailure() ? 1 : 0);
    }
    std::vector<int> statuses;
    for (int status = 0; ::wait(&status) > 0;) statuses.push_back(status);
    return statuses;
  }

  void expect_all_to_finish(size_t processes, const std::function<void(size_t)>& body) const {
    EXPECT_EQ(run(processes, body), std::vector(processes, 0));
    expect_no_oom();
  }

  void expect_no_oom() const {
    EXPECT_EQ(events("oom"), 0U);
    uint64_t peak = 0;
    std::ifstream(group_ + "/memory.peak") >> peak;
    fmt::print("note: peak {} MiB of {} MiB\n", peak / kMiB, limit / kMiB);
  }

  void expect_all_to_read(size_t processes, const std::string& path) const {
    expect_all_to_finish(processes, [&](size_t) {
      expect_right_bytes(open_model(path), "/models/large.sums");
      EXPECT_EQ(counters().overdrafts, 0U);
    });
  }

  void expect_all_to_read_in_a_container(size_t processes) const {
    expect_all_to_finish(processes, [&](size_t) {
      enter_container();
      expect_right_bytes(open_model("/models/large.memx"), "/models/large.sums");
      EXPECT_STREQ(counters().fault_backend, "signal");
      EXPECT_STREQ(counters().io_engine, "pread");
    });
  }

  /// Writes until SIGBUS, with /small as the only spill folder, and reads it all back.
  void overfill_and_read_back(const Allocation& allocation, Pattern pattern) const {
    const std::span<uint64_t> words = allocation.words();
    const void* refused = bus_error_in([&] { pattern.fill(words); });
    ASSERT_NE(refused, nullptr);
    const size_t written = static_cast<const uint64_t*>(refused) - words.data();
    EXPECT_EQ(pattern.count_wrong(words.first(written)), 0U);
    fmt::print("note: SIGBUS after {} MiB\n", written * sizeof(uint64_t) / kMiB);
  }

  void expect_a_writer_to_be_refused_and_go_on() const {
    ASSERT_OK(call(memx_set("spill_dir", "/small")));
    std::optional<Allocation> ballast(std::in_place, limit / 4);
    Pattern::noise(1).fill(ballast->words());
    const Allocation allocation(2 * limit);
    overfill_and_read_back(allocation, Pattern::noise(2));
    const std::span<uint64_t> last = allocation.words().last(8 * kMiB / sizeof(uint64_t));
    EXPECT_THAT(call(memx_hold(last.data(), last.size_bytes())),
                FailsWith(ENOMEM, "No space left"));

    ballast.reset();
    Pattern::noise(3).fill(last);
    EXPECT_EQ(Pattern::noise(3).count_wrong(last), 0U);
  }

  uint64_t events(std::string_view wanted) const {
    std::ifstream file(group_ + "/memory.events");
    std::string name;
    for (uint64_t count = 0; file >> name >> count;) {
      if (name == wanted) return count;
    }
    throw std::runtime_error(fmt::format("memory.events has no {}", wanted));
  }

  const uint64_t limit =
      round_down(std::filesystem::file_size("/models/large.safetensors") / 3, kMiB);

 private:
  const std::string group_ = fmt::format("/sys/fs/cgroup/test-{}", ::getpid());
};

TEST_F(MemoryLimit, KillsAProcessThatUsesPlainMemory) {
  const auto read = [](size_t) { EXPECT_FALSE(read_file("/models/large.safetensors").empty()); };
  EXPECT_THAT(run(1, read), testing::ElementsAre(testing::Truly(testing::KilledBySignal(SIGKILL))));
  EXPECT_GT(events("oom"), 0U);
}

TEST_F(MemoryLimit, OneProcessReadsACapsule) { expect_all_to_read(1, "/models/large.memx"); }

TEST_F(MemoryLimit, FourProcessesReadACapsule) { expect_all_to_read(4, "/models/large.memx"); }

TEST_F(MemoryLimit, OneProcessReadsInAContainer) { expect_all_to_read_in_a_container(1); }

TEST_F(MemoryLimit, FourProcessesReadInAContainer) { expect_all_to_read_in_a_container(4); }

TEST_F(MemoryLimit, FourProcessesReadASafetensorsFile) {
  expect_all_to_read(4, "/models/large.safetensors");
}

TEST_F(MemoryLimit, WorkersShareWhileOthersComeAndAreKilled) {
  const auto read = [] {
    const OpenModel model = open_model("/models/large.safetensors");
    expect_right_bytes(model, "/models/large.sums");
    EXPECT_GT(counters().shared_bytes, 0U);
    EXPECT_EQ(counters().overdrafts, 0U);
  };
  const std::string done = fmt::format("/tmp/done-{}", ::getpid());
  expect_all_to_finish(2, [&](size_t number) {
    if (number == 0) {
      read();
      return write_file(done, "");
    }
    // Stopped until the next has started, so that the reader always has company.
    std::optional<pid_t> stopped;
    for (unsigned turn = 0; !std::filesystem::exists(done); ++turn) {
      const pid_t worker = ::fork();
      if (worker == 0) {
        // It then says why, if it works alone.
        ::setenv("MEMX_LOG", "info", 1);
        std::setvbuf(stdout, nullptr, _IONBF, 0);
        const OpenModel model = open_model("/models/large.safetensors");
        while (!HasFailure()) expect_right_bytes(model, "/models/large.sums");
        ::_exit(1);
      }
      ASSERT_TRUE(eventually([&] { return commons_bytes(worker) > 0; }))
          << "turn " << turn << ": " << must(text::read(fmt::format("/proc/{}/stat", worker)))
          << must(text::read(fmt::format("/proc/{}/stack", worker)));
      ::usleep(turn % 4 * 100'000);
      ::kill(worker, SIGSTOP);
      if (stopped) end_worker(*stopped);
      stopped = worker;
    }
    if (stopped) end_worker(*stopped);
  });
}

TEST_F(MemoryLimit, FourProcessesWriteToWhatTheyShare) {
  expect_all_to_finish(4, [&](size_t number) {
    const OpenModel model = open_model("/models/large.safetensors", MEMX_MODEL_WRITABLE);
    std::vector<MutableBytes> tensors;
    for (size_t size = 0; size < limit / 2; size += tensors.back().size()) {
      auto info = sized<memx_tensor_info_t>();
      ASSERT_OK(call(memx_model_tensor_at(model.get(), tensors.size(), &info)));
      tensors.emplace_back(static_cast<std::byte*>(info.data), info.size);
      (void)checksum(tensors.back());
    }
    const auto mark = static_cast<std::byte>(number + 1);
    for (const MutableBytes tensor : tensors) std::ranges::fill(tensor, mark);
    for (const Bytes tensor : tensors)
      EXPECT_EQ(std::ranges::count(tensor, mark), std::ssize(tensor));
  });
}

TEST_F(MemoryLimit, FourProcessesWriteAndReadBack) {
  expect_all_to_finish(4, [&](size_t number) {
    const Allocation allocation(3 * limit / 4);
    const Pattern pattern = number % 2 == 0 ? Pattern::weights(number) : Pattern::noise(number);
    pattern.fill(allocation.words());
    EXPECT_EQ(pattern.count_wrong(allocation.words()), 0U);
  });
}

TEST_F(MemoryLimit, WithTheDiskFullAWriterGetsSigbusAndGoesOn) {
  expect_all_to_finish(1, [&](size_t) { expect_a_writer_to_be_refused_and_go_on(); });
}

TEST_F(MemoryLimit, WithTheDiskFullAWriterInAContainerBorrowsFirst) {
  expect_all_to_finish(1, [&](size_t) {
    enter_container();
    ASSERT_OK(call(memx_set("budget", "48MiB")));
    expect_a_writer_to_be_refused_and_go_on();
    EXPECT_GT(counters().peak_used_bytes, limit / 2);
  });
}

TEST_F(MemoryLimit, WithTheDiskFullFourWritersEndBySigbus) {
  const auto write = [&](size_t number) {
    ASSERT_OK(call(memx_set("spill_dir", "/small")));
    const Allocation allocation(3 * limit);
    (number % 2 == 0 ? Pattern::weights(number) : Pattern::noise(number)).fill(allocation.words());
  };
  EXPECT_THAT(run(4, write), testing::Each(testing::Truly(testing::KilledBySignal(SIGBUS))));
  expect_no_oom();
}

}  // namespace
}  // namespace memx::test
