#include "core/host/settings.h"

#include "core/host/memory_facts.h"
#include "core/units.h"
#include "tests/support/expect.h"
#include "tests/support/seccomp.h"

namespace memx::test {
namespace {

TEST(ParseSize, AcceptsWhatPeopleWrite) {
  const std::pair<std::string_view, uint64_t> cases[] = {
      {"0", 0},
      {"4096", 4096},
      {"7 B", 7},
      {"512MiB", 512 * kMiB},
      {"512Mi", 512 * kMiB},
      {"8G", 8 * kGiB},
      {"2t", 2048 * kGiB},
      {"3KB", 3000},
      {"1.5 gb", 1'500'000'000},
      {".5k", 512},
      {"0.29kb", 290},
      {"0.99999999999999999999999999k", 1023},
      {"50%", 500},
      {"12.5 %", 125},
      {"100.0%", 1000},
      {"\xEF\xBB\xBF 64m\r\n", 64 * kMiB},
      {"18446744073709551615", UINT64_MAX},
  };
  for (const auto& [text, size] : cases) EXPECT_EQ(must(parse_size(text, 1000)), size) << text;
  EXPECT_EQ(must(parse_size("100%", UINT64_MAX)), UINT64_MAX);
}

TEST(ParseSize, RefusesTheRestAndShowsTheForms) {
  for (const char* text : {"",      " ",       ".",     "G",         "-1",
                           "-0.5G", "1,5G",    "1.5",   "1.2.3M",    "1e9",
                           "0x10",  "nan",     "8 G B", "8GiBs",     "1 2",
                           "101%",  "100.01%", "5%%",   "16777216T", "18446744073709551616"}) {
    EXPECT_THAT(parse_size(text, 1000), FailsWith(EINVAL, "such as 512MiB")) << text;
  }
}

TEST(Settings, SetsByNameAndReturnsToDefaults) {
  Settings settings;
  ASSERT_OK(settings.set("budget", "50%"));
  ASSERT_OK(settings.set("spill_dir", "/My Disk/x\r\n"));
  ASSERT_OK(settings.set("faults", " UFFD-Copy"));
  ASSERT_OK(settings.set("io", "pread"));
  ASSERT_OK(settings.set("threads", "3"));
  ASSERT_OK(settings.set("log", "off"));
  EXPECT_EQ(settings.budget, must(MemoryProbe().read()).limit / 2);
  EXPECT_EQ(settings.spill_dir, "/My Disk/x");
  EXPECT_EQ(settings.faults, Settings::Faults::kCopy);
  EXPECT_EQ(settings.io, Settings::Io::kPread);
  EXPECT_EQ(settings.threads, 3);
  EXPECT_EQ(settings.log, LogLevel::kOff);

  for (const char* name : {"budget", "spill_dir", "faults"}) ASSERT_OK(settings.set(name, "Auto"));
  for (const char* name : {"io", "threads", "log"}) ASSERT_OK(settings.set(name, ""));
  EXPECT_EQ(settings.budget, std::nullopt);
  EXPECT_EQ(settings.spill_dir, "");
  EXPECT_EQ(settings.faults, Settings::Faults::kAuto);
  EXPECT_EQ(settings.io, Settings::Io::kAuto);
  EXPECT_EQ(settings.threads, 0);
  EXPECT_EQ(settings.log, LogLevel::kWarning);
}

TEST(Settings, ARefusalSaysWhatIsAcceptedAndChangesNothing) {
  Settings settings;
  ASSERT_OK(settings.set("budget", "1G"));
  EXPECT_THAT(settings.set("budget", "lots"), FailsWith(EINVAL, "budget=\"lots\": is not a size"));
  EXPECT_EQ(settings.budget, kGiB);
  EXPECT_THAT(settings.set("faults", "x"), FailsWith(EINVAL, "auto, uffd, uffd-move, uffd-copy"));
  EXPECT_THAT(settings.set("threads", "-1"), FailsWith(EINVAL, "from 1 to 1024"));
  EXPECT_THAT(settings.set("threads", "1025"), FailsWith(EINVAL, "from 1 to 1024"));
  EXPECT_THAT(settings.set("size", "1G"), FailsWith(EINVAL, "the settings are budget, spill_dir"));
}

TEST(Settings, ComeFromTheEnvironment) {
  expect_in_child([] {
    ::clearenv();
    ::setenv("MEMX_BUDGET", "96 MiB", 1);
    ::setenv("MEMX_SPILL_DIR", "/spill", 1);
    const Settings settings = must(Settings::from_environment());
    EXPECT_EQ(settings.budget, 96 * kMiB);
    EXPECT_EQ(settings.spill_dir, "/spill");
    ::setenv("MEMX_IO", "aio", 1);
    EXPECT_THAT(Settings::from_environment(),
                FailsWith(EINVAL, "MEMX_IO=\"aio\": must be one of auto, uring, pread"));
  });
}

}  // namespace
}  // namespace memx::test
