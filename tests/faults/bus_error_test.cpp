// A damaged page on a kernel without UFFDIO_POISON, where memx has to send SIGBUS itself.
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <filesystem>

#include "tests/faults/samples.h"
#include "tests/faults/sweep.h"

namespace memx::test {
namespace {

sigjmp_buf escape;

class WithoutPoison : public Faults {
 protected:
  void SetUp() override {
    Faults::SetUp();
    if (IsSkipped()) return;
    if (run_with({[] { ::_exit(memx_runtime_init()); }}, {}, "uffd-copy").outcome != 0) {
      GTEST_SKIP() << "userfaultfd is not available here";
    }
  }

  static int outcome_of(const std::function<void(const volatile char* damaged)>& touch) {
    const SampleModel& sample = small_model();
    const auto run = [&] {
      std::filesystem::copy(sample.capsule, "model");
      const OpenSample open("model");
      std::filesystem::resize_file("model", 0);
      touch(static_cast<char*>(open.data));
    };
    const Ending ending = run_with({run}, {.site = {&kPoisonCall}, .error = EINVAL}, "uffd-copy");
    EXPECT_NE(ending.log.find("SIGBUS for the page"), std::string::npos) << ending.log;
    return ending.outcome;
  }
};

TEST_F(WithoutPoison, AHandlerGetsTheSignalAndTheProcessGoesOn) {
  const auto touch = [](const volatile char* damaged) {
    std::signal(SIGBUS, [](int) { siglongjmp(escape, 1); });
    if (sigsetjmp(escape, 1) == 0) ::_exit(2 + *damaged);
  };
  EXPECT_EQ(outcome_of(touch), 0);
}

TEST_F(WithoutPoison, IgnoringTheSignalEndsTheProcess) {
  const auto touch = [](const volatile char* damaged) {
    std::signal(SIGBUS, SIG_IGN);
    ::_exit(*damaged);
  };
  EXPECT_EQ(outcome_of(touch), -SIGBUS);
}

TEST_F(WithoutPoison, BlockingTheSignalEndsTheProcess) {
  const auto touch = [](const volatile char* damaged) {
    std::signal(SIGBUS, [](int) { ::_exit(2); });
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGBUS);
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    ::_exit(*damaged);
  };
  EXPECT_EQ(outcome_of(touch), -SIGBUS);
}

}  // namespace
}  // namespace memx::test
