#include <sys/prctl.h>
#include <sys/syscall.h>

#include "core/sys/unnamed_file.h"
#include "core/sys/userfault.h"
#include "tests/support/seccomp.h"
#include "tests/tools/capsule_tool.h"

namespace memx::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

class Doctor : public Tool {
 protected:
  /// Also checks that the verdict is true of an application under the same conditions.
  std::map<std::string, json> examine(const std::function<void()>& conditions) {
    const Outcome outcome = run({"doctor", "--json"}, conditions);
    report = json::parse(outcome.out);
    const Outcome application = run({"scan", "m.safetensors", "--json"}, conditions);
    EXPECT_EQ(outcome.code, application.code) << outcome.err << application.err;
    for (const char* path : {"fault_backend", "io_engine"}) {
      EXPECT_EQ(report[path], json::parse(application.out)[path]);
    }
    std::map<std::string, json> checks;
    for (const json& check : report["checks"]) {
      checks[check["name"]] = check;
      EXPECT_EQ(check["cost"].is_string(), check["state"] == "missing") << check;
      EXPECT_EQ(!check["cures"].empty(), check["state"] == "missing") << check;
    }
    return checks;
  }

  json report;
};

TEST_F(Doctor, NamesEveryPathAndAgreesWithTheRuntime) {
  auto checks = examine([] {});
  for (const char* name :
       {"userfaultfd", "UFFDIO_MOVE", "UFFDIO_POISON", "io_uring", "memlock", "huge pages", "mbind",
        "PSI", "spill folder", "O_DIRECT", "system calls", "memory limit", "max_map_count",
        "addresses", "overcommit", "page size"}) {
    EXPECT_TRUE(checks.contains(name)) << name;
  }
  if (std::getenv("MEMX_FAULTS") == nullptr) {
    EXPECT_EQ(checks["UFFDIO_MOVE"]["state"] == "ok", report["fault_backend"] == "uffd-move");
  }
  EXPECT_THAT(run({"doctor"}), exits(0, "memx runs here"));
}

TEST_F(Doctor, GivesTheSettingsForADefaultContainer) {
  auto checks = examine([] {
    unsetenv("MEMX_FAULTS");
    refuse_like_docker();
  });
  EXPECT_THAT(checks["userfaultfd"]["cures"].dump(), HasSubstr("--device /dev/userfaultfd"));
  EXPECT_THAT(checks["io_uring"]["cures"].dump(), HasSubstr("io_uring_setup"));
  EXPECT_THAT(checks["mbind"]["state"].get<std::string>(), testing::AnyOf("missing", "unneeded"));
  EXPECT_EQ(checks["system calls"]["state"], "ok");
  EXPECT_THAT(checks["system calls"]["found"].dump(), HasSubstr("RDMA and devices need a hold"));
  EXPECT_EQ(checks["raw calls"]["state"], "missing");
  EXPECT_THAT(report["fault_backend"].get<std::string>(), testing::StartsWith("signal"));
}

TEST_F(Doctor, FindsTheDeviceBehindARefusedSystemCall) {
  if (access("/dev/userfaultfd", R_OK | W_OK) != 0 || !sys::Userfault::open().ok()) {
    GTEST_SKIP() << "this user may not use /dev/userfaultfd";
  }
  auto checks = examine([] {
    unsetenv("MEMX_FAULTS");
    refuse_calls({SYS_userfaultfd}, EPERM);
  });
  EXPECT_EQ(checks["userfaultfd"]["found"], "full, through /dev/userfaultfd");
  EXPECT_EQ(checks["raw calls"]["state"], "ok");
}

TEST_F(Doctor, SeesThatTheGuardIsOff) {
  EXPECT_EQ(examine([] { setenv("MEMX_GUARD", "off", 1); })["system calls"]["state"], "missing");
}

TEST_F(Doctor, NeedsARealReadThroughTheRing) {
  EXPECT_EQ(examine([] { refuse_calls({SYS_io_uring_enter}, EPERM); })["io_uring"]["state"],
            "missing");
  EXPECT_EQ(report["io_engine"], "pread");
}

TEST_F(Doctor, SeesThatHugePagesAreTurnedOffForTheProcess) {
  EXPECT_EQ(examine([] { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); })["huge pages"]["state"],
            "missing");
}

TEST_F(Doctor, NamesPagesThatAreTooLarge) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "sanitizers replace malloc and mmap";
#endif
  const char* const large_pages = std::getenv("MEMX_TEST_LARGE_PAGES");
  ASSERT_NE(large_pages, nullptr) << "set MEMX_TEST_LARGE_PAGES to the path of liblarge_pages.so";
  auto checks = examine([&] { setenv("LD_PRELOAD", large_pages, 1); });
  EXPECT_EQ(checks["page size"]["state"], "missing");
  EXPECT_THAT(checks["page size"]["found"].dump(), HasSubstr("64"));
  EXPECT_THAT(report["error"].dump(), HasSubstr("cannot run here: this kernel's pages are 64"));
}

TEST_F(Doctor, NamesLimitsOnMappings) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer does not start under a limit on addresses";
#endif
  // Enough for AddressSanitizer too.
  constexpr uint64_t kLimit = uint64_t{1} << 47;
  EXPECT_THAT(examine(limit(RLIMIT_AS, kLimit))["addresses"].dump(), HasSubstr("ulimit -v allows"));
  EXPECT_THAT(examine(limit(RLIMIT_DATA, kLimit))["overcommit"].dump(),
              HasSubstr("ulimit -d allows"));
}

TEST_F(Doctor, TriesTheSpillFolder) {
  auto checks = examine([&] { setenv("MEMX_SPILL_DIR", logs.path().c_str(), 1); });
  EXPECT_THAT(checks["spill folder"]["found"].get<std::string>(), HasSubstr(logs.path()));
  EXPECT_EQ(checks["O_DIRECT"]["state"] == "ok",
            must(sys::create_unnamed_file(logs.path(), "")).direct());

  checks = examine([&] {
    unsetenv("MEMX_SPILL_DIR");
    setenv("TMPDIR", logs.path().c_str(), 1);
  });
  EXPECT_THAT(checks["spill folder"]["found"].get<std::string>(),
              HasSubstr("when that is full, /var/tmp"));

  checks = examine(limit(RLIMIT_FSIZE, 16 * kKiB));
  EXPECT_EQ(checks["spill folder"]["state"], "missing");
  EXPECT_THAT(checks["spill folder"]["found"].get<std::string>(), HasSubstr("ulimit -f"));
}

TEST_F(Doctor, FailsWhereMemxCannotStart) {
  examine([] { setenv("MEMX_BUDGET", "plenty", 1); });
  EXPECT_THAT(report["error"].get<std::string>(), HasSubstr("cannot run here: MEMX_BUDGET"));
}

}  // namespace
}  // namespace memx::test
