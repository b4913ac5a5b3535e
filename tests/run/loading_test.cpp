// Forks on one thread while another, with its first model, has libmemx_runtime.so loaded.
#include <mutex>
#include <thread>

#include "tests/run/fixture.h"

namespace memx::test {
namespace {

thread_local bool stalls_loader = false;
std::atomic<bool> is_half_loaded = false;

class Loading : public RunTest {
 protected:
  static Bytes read_model() {
    const Bytes model(map(open_model(), expected().size(), PROT_READ, MAP_SHARED),
                      expected().size());
    EXPECT_TRUE(same(model.last(kPageSize), expected().last(kPageSize)));
    return model;
  }

  /// Returns when the library's constructors have begun.
  static std::jthread begin_to_load() {
    std::jthread loader([] {
      stalls_loader = true;
      read_model();
    });
    is_half_loaded.wait(false);
    return loader;
  }
};

INSTANTIATE_TEST_SUITE_P(Backends, Loading,
                         testing::Combine(testing::Values("signal"), testing::Bool()),
                         run_test_name);

TEST_P(Loading, IsFinishedBeforeAFork) {
  run([] {
    const std::jthread loader = begin_to_load();
    const auto read_managed = [] {
      const Bytes model = read_model();
      EXPECT_GT(run_counters().managed_bytes, 0U);
      // That needs the fork hooks, which the constructors register.
      EXPECT_EQ(outcome_of(spawn([&] { EXPECT_EQ(model[0], expected()[0]); })), 0);
    };
    EXPECT_EQ(outcome_of(spawn(read_managed)), 0);
  });
}

TEST_P(Loading, IsGivenUpInAChildOfAForkThatIsNotWrapped) {
  run([] {
    // As daemon() and forkpty() call it.
    const auto inner_fork = reinterpret_cast<pid_t (*)()>(::dlsym(RTLD_DEFAULT, "__fork"));
    const std::jthread loader = begin_to_load();
    const pid_t child = inner_fork();
    if (child == 0) {
      testing::internal::CaptureStderr();
      if (is_capsule()) {
        open_model();
      } else {
        read_model();
      }
      EXPECT_THAT(testing::internal::GetCapturedStderr(),
                  testing::HasSubstr("forked while its parent was loading"));
      ::_exit(HasFailure() ? 1 : 0);
    }
    EXPECT_EQ(outcome_of(child), 0);
  });
}

TEST_P(Loading, IsPutOffWhileAForkWaitsForTheLoadersOwnLock) {
  run([] {
    static std::mutex programs_lock;
    static std::atomic<bool> is_forking = false;
    static Bytes model;
    const auto prepare = [] {
      is_forking = true;
      is_forking.notify_all();
      programs_lock.lock();
    };
    const auto release = [] { programs_lock.unlock(); };
    ::pthread_atfork(prepare, release, release);
    std::unique_lock hold(programs_lock);
    // That fork runs no hook that is registered after it began.
    std::jthread forker(
        [] { EXPECT_EQ(outcome_of(spawn([] { EXPECT_TRUE(same(model, expected())); })), 0); });
    is_forking.wait(false);
    testing::internal::CaptureStderr();
    const int plain_file = ::open(run_sample().source.c_str(), O_RDONLY);
    model = {map(plain_file, expected().size(), PROT_READ, MAP_SHARED), expected().size()};
    EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("a fork has not ended"));
    hold.unlock();
    forker.join();
    read_model();
    EXPECT_GT(run_counters().managed_bytes, 0U);
  });
}

}  // namespace
}  // namespace memx::test

using ForkHook = void();

/// What pthread_atfork() calls, as the library's first constructor does.
extern "C" int register_fork_hooks(ForkHook* prepare, ForkHook* parent, ForkHook* child,
                                   void* object) __asm__("__register_atfork");

[[gnu::visibility("default")]] int register_fork_hooks(ForkHook* prepare, ForkHook* parent,
                                                       ForkHook* child, void* object) {
  if (std::exchange(memx::test::stalls_loader, false)) {
    memx::test::is_half_loaded = true;
    memx::test::is_half_loaded.notify_all();
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
  void* const next = ::dlsym(RTLD_NEXT, "__register_atfork");
  return reinterpret_cast<decltype(&register_fork_hooks)>(next)(prepare, parent, child, object);
}
