#include "core/host/pressure.h"

#include <poll.h>

#include "core/sys/pressure_file.h"
#include "tests/support/expect.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

TEST(PressureWatch, TheKernelKeepsTheTrigger) {
  if (!sys::open_pressure_trigger("/proc/pressure/memory", 1s, 2s).valid()) {
    GTEST_SKIP() << "this process may not set pressure triggers";
  }
  const sys::Descriptor watch = open_pressure_watch();
  ASSERT_TRUE(watch.valid());
  // A pressure file that has no trigger polls as an error.
  pollfd request{watch.get(), POLLPRI, 0};
  ASSERT_GE(::poll(&request, 1, 0), 0);
  EXPECT_EQ(request.revents & POLLERR, 0);
}

}  // namespace
}  // namespace memx::test
