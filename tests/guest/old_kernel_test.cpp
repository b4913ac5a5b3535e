// Linux 6.1 has neither UFFDIO_MOVE nor UFFDIO_POISON.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/guest/fixtures.h"
#include "tests/support/seccomp.h"

namespace memx::test {
namespace {

TEST(OldKernel, LacksWhatTheseTestsAreAbout) {
  constexpr uint64_t kPoison = 1 << 14, kMove = 1 << 16;
  const auto descriptor = static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC));
  uffdio_api api{.api = UFFD_API, .features = 0, .ioctls = 0};
  ASSERT_EQ(::ioctl(descriptor, UFFDIO_API, &api), 0);
  ::close(descriptor);
  EXPECT_EQ(api.features & (kPoison | kMove), 0U);
}

TEST(OldKernel, GetsCopyingWithoutBeingAsked) {
  expect_in_child([] {
    expect_right_bytes(open_model("/models/small.memx"), "/models/small.sums");
    EXPECT_STREQ(counters().fault_backend, "uffd-copy");
    EXPECT_STREQ(counters().io_engine, "uring");
  });
}

TEST(OldKernel, SaysWhyItCannotMove) {
  expect_in_child([] {
    ASSERT_OK(call(memx_set("faults", "uffd-move")));
    memx_model_t* model = nullptr;
    EXPECT_THAT(call(memx_model_open("/models/small.memx", 0, &model)), FailsWith(ENOTSUP, "6.8"));
  });
}

TEST(OldKernel, RaisesSigbusForADamagedPageOnTheThreadThatTouchedIt) {
  const ScratchDir dir;
  std::vector<std::byte> capsule = read_file("/models/small.memx");
  capsule[capsule.size() / 2] ^= std::byte{4};
  write_file(dir / "damaged.memx", capsule);

  static thread_local bool is_reader = false;
  const auto read = [&] {
    std::signal(SIGBUS, [](int) { ::_exit(is_reader ? 42 : 1); });
    const OpenModel model = open_model(dir / "damaged.memx");
    std::thread([&] {
      is_reader = true;
      expect_right_bytes(model, "/models/small.sums");
    }).join();
  };
  EXPECT_EXIT(read(), testing::ExitedWithCode(42), "damaged.memx.*checksum");
}

}  // namespace
}  // namespace memx::test
