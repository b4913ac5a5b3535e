#include "tools/memx-top/machine.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "tests/support/scratch_dir.h"

namespace memx::top {
namespace {

class MachineTest : public testing::Test {
 protected:
  void write(const std::string& name, std::string_view contents) const {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    test::write_file(root / name, contents);
  }

  test::ScratchDir root;
};

TEST_F(MachineTest, ReadsMemoryTheLimitPressureAndNodes) {
  write("proc/meminfo", "MemTotal: 8000 kB\nMemFree: 1000 kB\nMemAvailable: 6000 kB\n");
  write("proc/self/cgroup", "0::/job\n");
  write("proc/self/mountinfo", "1 1 0:1 / /cgroup rw - cgroup2 none rw\n");
  write("cgroup/job/memory.max", "4096000\n");
  write("cgroup/job/memory.current", "1024000\n");
  write("proc/pressure/memory",
        "some avg10=12.50 avg60=1.00 total=1\nfull avg10=6.25 avg60=0.00\n");
  write("sys/devices/system/node/node10/meminfo", "Node 10 MemTotal: 3000 kB\n");
  write("sys/devices/system/node/node2/meminfo",
        "Node 2 MemTotal: 5000 kB\nNode 2 MemFree: 900 kB\nNode 2 Inactive(file): 100 kB\n");
  write("sys/devices/system/node/node3/meminfo", "Node 3 MemTotal: 0 kB\n");
  write("sys/devices/system/node/online", "2-3,10\n");

  const Machine machine = read_machine(root.path());
  EXPECT_EQ(machine.memory.total_bytes, 8000 * kKiB);
  EXPECT_EQ(machine.memory.used_bytes, 2000 * kKiB);
  EXPECT_EQ(machine.cgroup.value().total_bytes, 4000 * kKiB);
  EXPECT_EQ(machine.cgroup->used_bytes, 1000 * kKiB);
  EXPECT_EQ(machine.pressure.value().some, 0.125);
  EXPECT_EQ(machine.pressure->full, 0.0625);
  ASSERT_EQ(machine.nodes.size(), 2U);
  EXPECT_EQ(machine.nodes[0].id, 2U);
  EXPECT_EQ(machine.nodes[0].memory.used_bytes, 4000 * kKiB);
  EXPECT_EQ(machine.nodes[1].id, 10U);
}

TEST_F(MachineTest, LeavesOutWhatAContainerHides) {
  write("proc/meminfo", "MemTotal: 8000 kB\nMemAvailable: 6000 kB\n");
  const Machine machine = read_machine(root.path());
  EXPECT_EQ(machine.memory.total_bytes, 8000 * kKiB);
  EXPECT_FALSE(machine.cgroup || machine.pressure || !machine.nodes.empty());
}

}  // namespace
}  // namespace memx::top
