// Tests that start memx in a child of their own, with one of the fault back ends.
#pragma once

#include <memx_runtime.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/lib/fixtures.h"
#include "tests/support/seccomp.h"

namespace memx::test {

/// Starts a child that exits with 0 unless one of the checks of `body` fails.
inline pid_t spawn(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child != 0) return child;
  ::alarm(120);
  body();
  std::fflush(nullptr);
  ::_exit(::testing::Test::HasFailure() ? 1 : 0);
}

/// The exit code, or minus the signal.
inline int outcome_of(pid_t child) {
  int status = -1;
  EXPECT_EQ(::waitpid(child, &status, 0), child);
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

/// The test program itself never starts memx.
class BackendTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "ThreadSanitizer follows neither write protection nor threads after a fork";
#endif
    sample();
    const auto starts = [] { ::_exit(memx_runtime_init() == 0 ? 0 : 1); };
    if (std::string_view(GetParam()).starts_with("uffd") && BackendTest::outcome(starts) != 0) {
      GTEST_SKIP() << GetParam() << " is not available here";
    }
  }

  virtual int outcome(const std::function<void()>& body) const {
    return outcome_of(spawn([&] {
      ASSERT_OK(call(memx_set("faults", GetParam())));
      ASSERT_OK(call(memx_set("spill_dir", dir.path().c_str())));
      ASSERT_OK(call(memx_set_budget(kBudget)));
      body();
    }));
  }
  void run(const std::function<void()>& body) const { EXPECT_EQ(outcome(body), 0); }

  static constexpr uint64_t kBudget = 24 * kMiB;
  ScratchDir dir;
};

inline std::string backend_name(const testing::TestParamInfo<const char*>& test) {
  std::string name = test.param;
  std::ranges::replace(name, '-', '_');
  return name;
}

/// Managed memory with contents that do not compress, and that a number stands for.
class Noise {
 public:
  Noise(size_t size, uint64_t seed)
      : words_(static_cast<uint64_t*>(memx_runtime_malloc(size)), size / sizeof(uint64_t)) {
    fill(seed);
  }
  void fill(uint64_t seed) const {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] = word(seed, i);
  }
  bool is(uint64_t seed) const {
    for (size_t i = 0; i < words_.size(); ++i) {
      if (words_[i] != word(seed, i)) return false;
    }
    return true;
  }
  MutableBytes bytes() const { return std::as_writable_bytes(words_); }
  void free() const { memx_runtime_free(words_.data()); }

 private:
  static uint64_t word(uint64_t seed, uint64_t index) {
    const uint64_t mixed = (index + (seed << 40)) * 0x9E3779B97F4A7C15;
    return (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9;
  }

  std::span<uint64_t> words_;
};

inline std::byte touch(const void* address) {
  return *static_cast<const volatile std::byte*>(address);
}

}  // namespace memx::test
