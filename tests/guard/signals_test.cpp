// Crash handlers and blocked signals, beside the signal back end.
#include <csetjmp>
#include <future>

#include "tests/guard/fixture.h"

namespace memx::test {
namespace {

using Handlers = GuardTest;
INSTANTIATE_TEST_SUITE_P(Backends, Handlers, testing::Values("signal", "signal-copy"),
                         backend_name);

constexpr int kCrashed = 42;
std::atomic<bool> crash_is_due = false;
void report_crash(int /*number*/) { ::_exit(crash_is_due ? kCrashed : 1); }

void crash() {
  crash_is_due = !testing::Test::HasFailure();
  touch(::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

sigset_t all_signals() {
  sigset_t all;
  sigfillset(&all);
  return all;
}

void block_all() {
  const sigset_t all = all_signals();
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

bool comes_back(const Noise& noise) {
  put_away(noise.bytes());
  return noise.is(1);
}

TEST_P(Handlers, ALateCrashHandlerAndBlockedSignalsWorkAtOnceAlsoInAChild) {
  EXPECT_EQ(kCrashed, outcome([] {
              const Noise noise(kMiB, 1);
              const auto serve = [&] {
                std::signal(SIGSEGV, report_crash);
                block_all();
                std::thread([&] { EXPECT_TRUE(comes_back(noise)); }).join();
                crash();
              };
              EXPECT_EQ(outcome_of(spawn(serve)), kCrashed);
              serve();
            }));
}

TEST_P(Handlers, ACrashHandlerMayTouchManagedMemoryAndItsOwnCrashIsFatal) {
  static const Noise* noise = nullptr;
  static sigjmp_buf recovery;
  static int calls = 0;
  const auto crash_with = [&](void (*handler)(int)) {
    return outcome([=] {
      noise = new Noise(kMiB, 1);
      std::signal(SIGSEGV, handler);
      put_away(noise->bytes());
      sigsetjmp(recovery, 1);
      crash();
    });
  };
  EXPECT_EQ(crash_with([](int) { ::_exit(noise->is(1) ? kCrashed : 1); }), kCrashed);
  EXPECT_EQ(crash_with([](int) { ++calls == 1 ? crash() : ::_exit(1); }), -SIGSEGV);
  EXPECT_EQ(crash_with([](int) { ++calls < 3 ? siglongjmp(recovery, 1) : ::_exit(kCrashed); }),
            kCrashed);
  EXPECT_EQ(crash_with([](int) {
              const sigset_t all = all_signals();
              ::pthread_sigmask(SIG_UNBLOCK, &all, nullptr);
              ++calls == 1 ? crash() : ::_exit(kCrashed);
            }),
            kCrashed);
}

TEST_P(Handlers, ATimersThreadMayTouchManagedMemory) {
  run([] {
    Noise noise(kMiB, 1);
    put_away(noise.bytes());
    static std::promise<bool> right;
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD;
    event.sigev_value.sival_ptr = &noise;
    event.sigev_notify_function = [](sigval value) {
      right.set_value(static_cast<Noise*>(value.sival_ptr)->is(1));
    };
    timer_t timer{};
    const itimerspec soon{{}, {0, 1}};
    ASSERT_EQ(::timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    ASSERT_EQ(::timer_settime(timer, 0, &soon, nullptr), 0);
    EXPECT_TRUE(right.get_future().get());
  });
}

TEST_P(Handlers, TheProgramSeesOnlyItsOwnHandlers) {
  EXPECT_EQ(-SIGSEGV, outcome([] {
    std::signal(SIGSEGV, SIG_DFL);
    const Noise noise(kMiB, 1);
    struct sigaction own{}, before{};
    own.sa_handler = report_crash;
    ASSERT_EQ(::sigaction(SIGSEGV, &own, &before), 0);
    ASSERT_EQ(before.sa_handler, SIG_DFL);
    ASSERT_EQ(::sysv_signal(SIGSEGV, SIG_IGN), report_crash);
    ASSERT_TRUE(comes_back(noise));
    ASSERT_EQ(::sigaction(SIGSEGV, &before, &own), 0);
    ASSERT_EQ(own.sa_handler, SIG_IGN);
    ASSERT_TRUE(comes_back(noise));
    crash();
  }));
}

TEST_P(Handlers, AnActionThatAnotherThreadChangesIsNeverMixedWithTheNext) {
  run([] {
    const Noise noise(kMiB, 1);
    static std::atomic<int> mixed = 0;
    static constexpr auto expect_blocked = [](int number) {
      sigset_t blocked;
      ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      if (sigismember(&blocked, number) != 1) ++mixed;
    };
    struct sigaction first{}, second{};
    first.sa_handler = [](int) { expect_blocked(SIGUSR1); };
    sigaddset(&first.sa_mask, SIGUSR1);
    second.sa_handler = [](int) { expect_blocked(SIGUSR2); };
    sigaddset(&second.sa_mask, SIGUSR2);
    ::sigaction(SIGSEGV, &first, nullptr);
    const std::jthread changer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        for (const auto* action : {&second, &first}) ::sigaction(SIGSEGV, action, nullptr);
      }
    });
    for (int round = 0; round < 100'000; ++round) ::raise(SIGSEGV);
    EXPECT_EQ(mixed, 0);
  });
}

TEST_P(Handlers, AHandlerMayAskToRunOnlyOnce) {
  EXPECT_EQ(-SIGSEGV, outcome([] {
    const Noise noise(kMiB, 1);
    static int calls = 0;
    struct sigaction once{};
    once.sa_handler = [](int) {
      if (++calls > 1) ::_exit(1);
    };
    once.sa_flags = static_cast<int>(SA_RESETHAND);
    ::sigaction(SIGSEGV, &once, nullptr);
    ::raise(SIGSEGV);
    if (calls == 1 && comes_back(noise)) crash();
  }));
}

TEST_P(Handlers, ThreadsMayHaveBlockedEverythingBeforeMemxStarted) {
  run([] {
    block_all();
    std::promise<const Noise*> made;
    std::thread early([&] {
      EXPECT_TRUE(comes_back(*made.get_future().get()));
      sigset_t blocked;
      ::pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      EXPECT_EQ(sigismember(&blocked, SIGTERM), 1);
    });
    const Noise noise(kMiB, 1);
    made.set_value(&noise);
    // This needs the signal that was borrowed to reach that thread.
    EXPECT_EQ(::setgid(::getgid()), 0);
    early.join();
  });
}

TEST_P(Handlers, OtherHandlersAndWaitsMayBlockEverything) {
  run([] {
    static const Noise* noise = nullptr;
    static std::atomic<int> right = 0;
    struct sigaction action{};
    action.sa_handler = [](int) { right += noise->is(1) ? 1 : 0; };
    action.sa_mask = all_signals();
    ::sigaction(SIGUSR1, &action, nullptr);
    noise = new Noise(kMiB, 1);
    ::sigaction(SIGUSR2, &action, nullptr);
    block_all();
    for (const int number : {SIGUSR1, SIGUSR2}) {
      put_away(noise->bytes());
      ::raise(number);
      sigset_t others = all_signals();
      sigdelset(&others, number);
      number == SIGUSR1 ? ::sigsuspend(&others)
                        : ::pselect(0, nullptr, nullptr, nullptr, nullptr, &others);
    }
    EXPECT_EQ(right, 2);
  });
}

}  // namespace
}  // namespace memx::test
