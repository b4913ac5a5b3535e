#include "core/host/pressure.h"

#include <sys/socket.h>

#include "core/sys/doorbell.h"
#include "core/sys/pressure_file.h"
#include "tests/support/expect.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

constexpr auto kForEver = -1ms;

TEST(PressureWatch, WithoutATriggerWaitsForTheBellOrTheTimeout) {
  PressureWatch watch;
  const sys::Doorbell bell = must(sys::Doorbell::create());
  EXPECT_FALSE(watch.wait(bell.fd(), 1ms));
  bell.ring();
  EXPECT_FALSE(watch.wait(bell.fd(), kForEver));
  EXPECT_FALSE(watch.wait(bell.fd(), kForEver)) << "the bell stays rung";
}

TEST(PressureWatch, TheKernelKeepsTheTrigger) {
  if (!sys::open_pressure_trigger("/proc/pressure/memory", 1s, 2s).valid()) {
    GTEST_SKIP() << "this process may not set pressure triggers";
  }
  PressureWatch watch = PressureWatch::open();
  // A pressure file that has no trigger polls as an error, and would be dropped here.
  watch.wait(-1, 1ms);
  EXPECT_TRUE(watch.has_trigger());
}

TEST(PressureWatch, ReportsAnEvent) {
  // Urgent data on a socket polls as a trigger that has fired does.
  int ends[2];
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  PressureWatch watch{sys::Descriptor(ends[0])};
  const sys::Descriptor sender(ends[1]);
  EXPECT_FALSE(watch.wait(-1, 0ms));
  if (::send(sender.get(), "!", 1, MSG_OOB) != 1) GTEST_SKIP() << "no MSG_OOB on Unix sockets";
  EXPECT_TRUE(watch.wait(-1, kForEver));
}

TEST(PressureWatch, DropsATriggerThatIsGone) {
  int ends[2];
  ASSERT_EQ(::pipe(ends), 0);
  PressureWatch watch{sys::Descriptor(ends[1])};
  ::close(ends[0]);
  EXPECT_FALSE(watch.wait(-1, kForEver));
  EXPECT_FALSE(watch.has_trigger());
}

}  // namespace
}  // namespace memx::test
