// Whose calls the guard sees. With signals, a write that it misses fails.
#include <dlfcn.h>

#include "tests/guard/fixture.h"

namespace memx::test {
namespace {

using Rebinding = GuardTest;
INSTANTIATE_TEST_SUITE_P(Backends, Rebinding, testing::Values("signal"), backend_name);

TEST_P(Rebinding, ReachesLaterLibrariesAndTheirConstructors) {
  for (const int binding : {RTLD_LAZY, RTLD_NOW}) {
    run([&] {
      const auto address = reinterpret_cast<uintptr_t>(untouched(kMiB).data());
      ::setenv("PLUGIN_ADDRESS", std::to_string(address).c_str(), 1);
      ::setenv("PLUGIN_FD", std::to_string(new_file()).c_str(), 1);
      void* plugin = ::dlopen(std::getenv("MEMX_TEST_PLUGIN"), binding);
      ASSERT_NE(plugin, nullptr) << ::dlerror();
      EXPECT_EQ(*static_cast<long*>(::dlsym(plugin, "written_by_constructor")), 100'000);
    });
  }
}

TEST_P(Rebinding, ReachesDlsym) {
  run([&] {
    const MutableBytes bytes = untouched(kMiB);
    const auto found = reinterpret_cast<decltype(&::write)>(::dlsym(RTLD_DEFAULT, "write"));
    EXPECT_EQ(found(new_file(), bytes.data(), kMiB), kMiB);
  });
}

TEST_P(Rebinding, GoesOnToAPreloadedLibraryAndReachesSavedPointers) {
#if defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "AddressSanitizer must be the first library";
#endif
  run([] {
    ::setenv("MEMX_FAULTS", GetParam(), 1);
    ::setenv("LD_PRELOAD", std::getenv("MEMX_TEST_PRELOAD"), 1);
    ::execl(std::getenv("MEMX_TEST_HOST"), "host", nullptr);
    ADD_FAILURE();
  });
}

TEST_P(Rebinding, CanBeTurnedOff) {
  run([&] {
    EXPECT_THAT(call(memx_set("guard", "maybe")), FailsWith(EINVAL, "off"));
    ::setenv("MEMX_GUARD", "off", 1);
    EXPECT_EQ(::write(new_file(), untouched(kMiB).data(), kMiB), -1);
    EXPECT_EQ(errno, EFAULT);
    EXPECT_THAT(call(memx_set("guard", "on")), FailsWith(EBUSY, "fixed"));
  });
}

}  // namespace
}  // namespace memx::test
