// Starting, settings, counters, errors and fork, through the shared library.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

/// Runs `body` in a new run of this program, where memx has not started and has no variables.
void in_fresh_process(void (*body)(const std::string& model)) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [body] {
    for (const char* name : {"BUDGET", "SPILL_DIR", "LOG", "FAULTS", "IO", "THREADS"}) {
      unsetenv(fmt::format("MEMX_{}", name).c_str());
    }
    {
      const ScratchDir dir;
      write_generated_model(dir / "model", {{"w", kMiB}});
      body(dir / "model");
    }
    // Nothing prints the failures of a death test's child otherwise.
    const auto& result = *::testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::exit(result.Failed() ? 1 : 0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
}

/// The wait status of a forked child that exits with what `body` returns.
int status_of_child(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body());
  }
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

Status try_open(const std::string& path) {
  memx_model_t* model = nullptr;
  const Status status = call(memx_model_open(path.c_str(), 0, &model));
  memx_model_close(model);
  return status;
}

TEST(Process, KnowsItsVersion) { EXPECT_STREQ(memx_version(), MEMX_VERSION); }

TEST(Process, EachThreadKeepsItsLastError) {
  ASSERT_EQ(memx_set("colour", "red"), EINVAL);
  std::thread([] {
    EXPECT_STREQ(memx_last_error(), "");
    EXPECT_EQ(memx_get_counters(nullptr), EINVAL);
  }).join();
  ASSERT_OK(call(memx_set("log", "auto")));
  EXPECT_THAT(memx_last_error(), HasSubstr("colour"));
}

TEST(Process, ALongErrorKeepsItsPlaceAndItsCause) {
  ASSERT_EQ(memx_set("io", std::string(10'000, 'x').c_str()), EINVAL);
  EXPECT_THAT(memx_last_error(), AllOf(StartsWith("io="), EndsWith("uring, pread")));
}

TEST(Process, RefusesBadSettingsAndKeepsTheOldOnes) {
  ASSERT_OK(call(memx_set("budget", "20 MiB")));
  const OpenModel model = open_model(sample().capsule);
  EXPECT_THAT(call(memx_set("budget", "lots")), FailsWith(EINVAL, "512MiB"));
  EXPECT_THAT(call(memx_set("budget", "0")), FailsWith(EINVAL, "minimum of 16"));
  EXPECT_THAT(call(memx_set_budget(16 * kMiB - 1)), FailsWith(EINVAL, "16777215"));
  EXPECT_THAT(call(memx_set("log", "loud")), FailsWith(EINVAL, "warning"));
  EXPECT_THAT(call(memx_set("spill_dir", (sample().source + "/x").c_str())),
              ::testing::Not(Succeeds()));
  EXPECT_EQ(memx_set(nullptr, "1"), EINVAL);
  EXPECT_EQ(memx_set("budget", nullptr), EINVAL);
  for (const char* name : {"faults", "io", "threads"}) {
    EXPECT_THAT(call(memx_set(name, "auto")), FailsWith(EBUSY, name));
  }
  EXPECT_EQ(counters().budget_bytes, 20 * kMiB);
}

TEST(Process, CountersFollowTheWorkAndTheBudget) {
  ASSERT_OK(call(memx_set_budget(0)));
  const OpenModel model = open_model(sample().capsule);
  const memx_counters_t before = counters();
  EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large));
  const memx_counters_t full = counters();
  EXPECT_GE(full.resident_bytes, Sample::kLargeSize);
  EXPECT_GE(full.managed_bytes, Sample::kLargeSize);
  EXPECT_GE(full.peak_used_bytes, full.used_bytes);
  EXPECT_EQ(full.used_bytes,
            full.resident_bytes + full.pool_bytes + full.buffer_bytes + full.bookkeeping_bytes);
  EXPECT_GT(full.faults, before.faults);
  EXPECT_GT(full.stall_nanoseconds, before.stall_nanoseconds);
  EXPECT_GT(full.disk_read_bytes - before.disk_read_bytes, Sample::kLargeSize / 2);
  EXPECT_THAT(full.fault_backend, AnyOf(StartsWith("uffd-"), StartsWith("signal")));

  ASSERT_OK(call(memx_set_budget(16 * kMiB)));
  EXPECT_LE(counters().used_bytes, 16 * kMiB);
  EXPECT_GE(counters().evicted_bytes - full.evicted_bytes, 16 * kMiB);

  memx_counters_t unsized{};
  EXPECT_THAT(call(memx_get_counters(&unsized)), FailsWith(EINVAL, "struct_size"));
}

TEST(Start, CallsWinOverVariablesAndOnlyAGoodModelStartsMemx) {
  in_fresh_process([](const std::string& path) {
    setenv("MEMX_BUDGET", "40MiB", 1);
    setenv("MEMX_FAULTS", "signal-copy", 1);
    EXPECT_STREQ(counters().io_engine, "");
    EXPECT_EQ(counters().budget_bytes, 0U);
    EXPECT_EQ(try_open(path + ".missing").code(), ENOENT);
    EXPECT_OK(call(memx_set("io", "pread")));
    EXPECT_OK(call(memx_set("threads", "1")));
    EXPECT_OK(call(memx_set_budget(24 * kMiB)));
    EXPECT_EQ(memx_set_budget(1), EINVAL);
    EXPECT_TRUE(same(tensor_bytes(open_model(path), "w"), bf16_weights(kMiB, 0)));
    EXPECT_EQ(counters().budget_bytes, 24 * kMiB);
    EXPECT_STREQ(counters().io_engine, "pread");
    EXPECT_STREQ(counters().fault_backend, "signal-copy");
  });
}

TEST(Start, AFailureNamesTheFileAndTheVariableAndCanBeRetried) {
  in_fresh_process([](const std::string& path) {
    setenv("MEMX_BUDGET", "1M", 1);
    EXPECT_THAT(try_open(path),
                AllOf(FailsWith(EINVAL, path), FailsWith(EINVAL, "MEMX_BUDGET"),
                      FailsWith(EINVAL, "1048576"), FailsWith(EINVAL, "minimum of 16")));
    EXPECT_OK(call(memx_set_budget(16 * kMiB)));
    setenv("MEMX_IO", "tape", 1);
    EXPECT_THAT(try_open(path), FailsWith(EINVAL, "MEMX_IO=\"tape\""));
    unsetenv("MEMX_IO");
    EXPECT_OK(try_open(path));
  });
}

TEST(Start, AChildForkedBeforeItGetsItsOwnPager) {
  in_fresh_process([](const std::string& path) {
    EXPECT_OK(call(memx_set_budget(24 * kMiB)));
    EXPECT_EQ(0, status_of_child([&] {
                const bool right = same(tensor_bytes(open_model(path), "w"), bf16_weights(kMiB, 0));
                return right && counters().budget_bytes == 24 * kMiB ? 0 : 1;
              }));
  });
}

TEST(Start, ExitHandlersCanStillUseAModel) {
  in_fresh_process([](const std::string& path) {
    static OpenModel model;
    // Registered before the start, so it runs after whatever the start registered.
    std::atexit([] {
      if (!same(tensor_bytes(model, "w"), bf16_weights(kMiB, 0))) _exit(3);
      if (memx_model_sleep(model.get(), 9) != EINVAL || *memx_last_error() == '\0') _exit(4);
    });
    model = open_model(path);
  });
}

}  // namespace
}  // namespace memx::test
