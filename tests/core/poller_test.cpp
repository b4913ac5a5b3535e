#include "core/sys/poller.h"

#include <pthread.h>

#include <thread>

#include "tests/support/expect.h"

namespace memx::test {
namespace {

TEST(Poller, RingingIsNoCancellationPoint) {
  const sys::Doorbell watched = must(sys::Doorbell::create());
  const sys::Poller poller = must(sys::Poller::create(watched.fd()));
  bool went_on = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    poller.ring();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    went_on = true;
  }).join();
  ASSERT_TRUE(went_on);

  EXPECT_FALSE(poller.wait());
  watched.ring();
  EXPECT_TRUE(poller.wait());
}

}  // namespace
}  // namespace memx::test
