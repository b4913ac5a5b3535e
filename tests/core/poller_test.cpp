#include "core/sys/poller.h"

#include <deque>

#include "tests/support/expect.h"
#include "tests/support/sleeping_thread.h"

namespace memx::test {
namespace {

/// How many of eight pollers, each with a sleeper, report one event.
int woken_by_one_event(sys::Poller::Event event) {
  const sys::Doorbell source = must(sys::Doorbell::create());
  std::vector<sys::Poller> pollers;
  for (int i = 0; i < 8; ++i) {
    pollers.push_back(must(sys::Poller::create()));
    EXPECT_OK(pollers.back().watch(source.descriptor(), event));
  }
  std::atomic<int> woken = 0;
  {
    std::deque<SleepingThread> threads;
    for (const sys::Poller& poller : pollers) {
      threads.emplace_back([&] { woken += poller.wait() ? 1 : 0; });
    }
    source.ring();
    for (const sys::Poller& poller : pollers) poller.ring();
  }
  return woken;
}

TEST(Poller, AnEventCanBeForAllOrForOne) {
  EXPECT_EQ(woken_by_one_event(sys::Poller::Event::kReadable), 8);
  EXPECT_EQ(woken_by_one_event(sys::Poller::Event::kReadableForOne), 1);
}

}  // namespace
}  // namespace memx::test
