// Tests of what programs do to managed memory, in each back end and without privileges.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <filesystem>
#include <thread>

#include "tests/lib/child_process.h"

namespace memx::test {

/// "uffd" is that of a user who is not root, which does not serve the kernel's own accesses.
class GuardTest : public BackendTest {
 protected:
  static constexpr uid_t kNobody = 65534;

  int outcome(const std::function<void()>& body) const override {
    for (const ScratchDir* folder : {&dir, &sample().dir}) ::chmod(folder->path().c_str(), 0777);
    return BackendTest::outcome([&] {
      if (std::string_view(GetParam()) == "uffd" && ::geteuid() == 0) {
        ASSERT_EQ(::setuid(kNobody), 0);
        // Or /proc/self would be root's.
        ::prctl(PR_SET_DUMPABLE, 1);
      }
      body();
    });
  }

  int new_file(int flags = 0) const {
    const int fd = ::open(dir.path().c_str(), O_TMPFILE | O_RDWR | flags, 0600);
    EXPECT_GE(fd, 0);
    return fd;
  }
};

#define MEMX_IN_EACH_BACKEND(suite)                                                                \
  INSTANTIATE_TEST_SUITE_P(                                                                        \
      Backends, suite, testing::Values("uffd-move", "uffd-copy", "uffd", "signal", "signal-copy"), \
      backend_name)

inline MutableBytes untouched(size_t size) {
  return {static_cast<std::byte*>(memx_runtime_aligned_alloc(kFrameSize, size)), size};
}

inline void put_away(Bytes range) {
  ASSERT_OK(call(memx_sleep(const_cast<std::byte*>(range.data()), range.size(), MEMX_SLEEP_DISK)));
}

/// Read into ordinary memory, so not by what is being tested.
inline std::vector<std::byte> contents_of(int fd) {
  return read_file(fmt::format("/proc/self/fd/{}", fd));
}

/// Keeps the pager evicting, spilling and reading for as long as it lives.
class Churn {
 public:
  explicit Churn(size_t size)
      : noise_(size, 0), thread_([this](const std::stop_token& stop) {
          for (uint64_t seed = 1; !stop.stop_requested(); ++seed) {
            noise_.fill(seed);
            EXPECT_TRUE(noise_.is(seed));
          }
        }) {}

 private:
  Noise noise_;
  std::jthread thread_;
};

}  // namespace memx::test
