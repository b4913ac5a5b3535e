#include "core/host/cores.h"

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"

namespace memx::test {
namespace {

class CpuQuota : public ::testing::Test {
 protected:
  void put(std::string_view name, std::string_view contents) const {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    write_file(root / name, contents);
  }
  std::optional<unsigned> quota() const { return cpu_quota(root.path()); }

  ScratchDir root;
};

TEST_F(CpuQuota, IsThatOfTheTightestAncestorRoundedUp) {
  EXPECT_EQ(quota(), std::nullopt);
  put("proc/self/cgroup", "0::/pod/box\n");
  put("proc/self/mountinfo", "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
  put("cg/pod/box/cpu.max", "max 100000\n");
  EXPECT_EQ(quota(), std::nullopt);
  put("cg/pod/box/cpu.max", "800000 100000\n");
  EXPECT_EQ(quota(), 8U);
  put("cg/pod/cpu.max", "125000 50000\n");
  EXPECT_EQ(quota(), 3U);
  put("cg/cpu.max", "1000 100000\n");
  EXPECT_EQ(quota(), 1U);
}

TEST_F(CpuQuota, IsFoundUnderTheCpuControllerOfVersion1) {
  put("proc/self/cgroup", "6:cpuset:/other\n5:cpu,cpuacct:/pod/box\n4:memory:/other\n");
  put("proc/self/mountinfo",
      "30 1 0:26 / /set rw - cgroup cgroup rw,cpuset\n"
      "31 1 0:27 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
  put("cpu/pod/box/cpu.cfs_quota_us", "-1\n");
  put("cpu/pod/box/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota(), std::nullopt);
  put("cpu/pod/cpu.cfs_quota_us", "400000\n");
  put("cpu/pod/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota(), 4U);
}

TEST_F(CpuQuota, NonsenseIsNoQuota) {
  put("proc/self/cgroup", "0::/\n");
  put("proc/self/mountinfo", "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
  for (const char* words : {"", "5", "5 0", "0 5", "a b", "1 2 3"}) {
    put("cg/cpu.max", words);
    EXPECT_EQ(quota(), std::nullopt) << words;
  }
}

}  // namespace
}  // namespace memx::test
