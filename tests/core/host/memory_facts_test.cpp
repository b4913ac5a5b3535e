#include "core/host/memory_facts.h"

#include <sys/sysinfo.h>

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"

namespace memx::test {
namespace {

constexpr std::string_view kV2Mount = "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n";

class MemoryProbeTest : public ::testing::Test {
 protected:
  MemoryProbeTest() {
    put("proc/meminfo", "MemTotal:  16 kB\nMemFree: 1 kB\nMemAvailable: 8 kB\n");
  }

  void put(std::string_view name, std::string_view contents) const {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    write_file(root / name, contents);
  }

  void join(std::string_view memberships, std::string_view mountinfo) const {
    put("proc/self/cgroup", memberships);
    put("proc/self/mountinfo", mountinfo);
  }

  /// Limit and available.
  using Pair = std::pair<uint64_t, uint64_t>;
  Pair facts() const {
    const MemoryFacts read = must(MemoryProbe(root.path()).read());
    return {read.limit, read.available};
  }

  ScratchDir root;
};

TEST_F(MemoryProbeTest, WithoutLimitsTheMachineCounts) {
  EXPECT_EQ(facts(), Pair(16384, 8192));
  join("0::/\n", kV2Mount);
  put("cg/memory.max", "max\n");
  EXPECT_EQ(facts(), Pair(16384, 8192));
}

TEST_F(MemoryProbeTest, TheCommitLimitCountsOnlyWhereItIsEnforced) {
  put("proc/meminfo",
      "MemTotal: 16 kB\nMemAvailable: 8 kB\nCommitLimit: 9 kB\nCommitted_AS: 4 kB\n");
  put("proc/sys/vm/user_reserve_kbytes", "2\n");
  put("proc/sys/vm/overcommit_memory", "0\n");
  EXPECT_EQ(facts(), Pair(16384, 8192));
  put("proc/sys/vm/overcommit_memory", "2\n");
  EXPECT_EQ(facts(), Pair(9216, 3072));
}

TEST_F(MemoryProbeTest, EveryAncestorBoundsLimitAndRoom) {
  join("0::/pod/a:b\n", kV2Mount);
  put("cg/pod/a:b/memory.max", "max\n");
  put("cg/pod/a:b/memory.high", "3000\n");
  put("cg/pod/a:b/memory.current", "100\n");
  put("cg/pod/memory.max", "5000\n");
  put("cg/pod/memory.current", "4600\n");
  EXPECT_EQ(facts(), Pair(3000, 400));
  put("cg/pod/a:b/memory.current", "3100\n");
  EXPECT_EQ(facts(), Pair(3000, 0));
}

TEST_F(MemoryProbeTest, OnlyDroppableCacheIsRoom) {
  join("0::/\n", kV2Mount);
  put("cg/memory.max", "5000\n");
  put("cg/memory.current", "5000\n");
  put("cg/memory.stat",
      "file 4000\nshmem 1000\nfile_mapped 300\nfile_dirty 20\nfile_writeback 1\n"
      "inactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(facts(), Pair(5000, 2000 + 1000 - 300 - 21));
}

TEST_F(MemoryProbeTest, HybridContainerSeesOnlyItsOwnV1Group) {
  std::string mounts;
  for (int i = 0; i < 500; ++i) mounts += "1 1 0:1 / /proc rw - proc proc rw\n";
  join("5:cpu:/other\n4:blkio,memory:/docker/abc\n0::/\n",
       mounts + std::string(kV2Mount) +
           "31 1 0:27 / /cpu ro - cgroup cgroup rw,cpu\n"
           "32 1 0:28 /docker/abc /my\\040mem ro - cgroup cgroup rw,blkio,memory\n");
  put("my mem/memory.limit_in_bytes", "9223372036854771712\n");
  put("my mem/memory.usage_in_bytes", "900\n");
  EXPECT_EQ(facts(), Pair(16384, 8192));
  put("my mem/memory.stat",
      "inactive_file 1\nhierarchical_memory_limit 4000\ntotal_inactive_file 200\n");
  EXPECT_EQ(facts(), Pair(4000, 3300));
  put("my mem/memory.limit_in_bytes", "2000\n");
  EXPECT_EQ(facts(), Pair(2000, 1300));
}

TEST_F(MemoryProbeTest, TheMountStandsInWhenANamespaceHidesThePath) {
  put("cg/memory.max", "5000\n");
  join("0::/\n", "30 1 0:26 /docker/abc /cg rw - cgroup2 cgroup2 rw\n");
  EXPECT_EQ(facts(), Pair(5000, 5000));
  join("0::/../sibling\n", kV2Mount);
  EXPECT_EQ(facts(), Pair(5000, 5000));
}

TEST_F(MemoryProbeTest, WhatCannotBeReadIsNotTakenForNoLimit) {
  join("junk\n0::/\n", "- -\n" + std::string(kV2Mount));
  put("cg/memory.max/folder", "");
  EXPECT_THAT(MemoryProbe(root.path()).read(), FailsWith(EISDIR, "memory.max"));
  put("proc/meminfo", "junk");
  EXPECT_THAT(MemoryProbe(root.path()).read(), FailsWith(EIO, "meminfo: lacks MemTotal"));
}

TEST(MemoryProbe, ReadsThisMachine) {
  struct sysinfo machine{};
  ASSERT_EQ(::sysinfo(&machine), 0);
  const MemoryFacts facts = must(MemoryProbe().read());
  EXPECT_GT(facts.available, 0);
  EXPECT_LE(facts.available, facts.limit);
  EXPECT_LE(facts.limit, uint64_t{machine.totalram} * machine.mem_unit);
}

TEST(DefaultBudget, LeavesHeadroomInProportion) {
  EXPECT_EQ(default_budget({128 * kMiB, 120 * kMiB}, 0), 88 * kMiB);
  EXPECT_EQ(default_budget({512 * kMiB, 500 * kMiB}, 0), 436 * kMiB);
  EXPECT_EQ(default_budget({10 * kGiB, 8 * kGiB}, 0), 7 * kGiB);
  EXPECT_EQ(default_budget({1024 * kGiB, 1000 * kGiB}, 0), 996 * kGiB);
  EXPECT_EQ(default_budget({10 * kGiB, 0}, 0), 16 * kMiB);
}

TEST(DefaultBudget, FallsWithOthersUseButNotWithItsOwn) {
  EXPECT_EQ(default_budget({10 * kGiB, 5 * kGiB}, 3 * kGiB), 7 * kGiB);
  EXPECT_EQ(default_budget({10 * kGiB, 0}, 3 * kGiB), 2 * kGiB);
  EXPECT_EQ(default_budget({10 * kGiB, 9 * kGiB}, 3 * kGiB), 9 * kGiB);
}

}  // namespace
}  // namespace memx::test
