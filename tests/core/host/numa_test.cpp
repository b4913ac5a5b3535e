#include "core/host/numa.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <thread>

#include "core/sys/memory.h"
#include "core/sys/memory_policy.h"
#include "core/sys/thread.h"
#include "tests/support/expect.h"
#include "tests/support/seccomp.h"

namespace memx::test {
namespace {

TEST(Numa, EveryAllowedCoreIsOnOneNode) {
  const Numa numa = Numa::probe();
  unsigned cores = 0;
  for (size_t i = 0; i < numa.node_count(); ++i) cores += numa.cores_of(static_cast<Node>(i));
  EXPECT_EQ(cores, sys::allowed_cores());
}

TEST(Numa, RefusedPoliciesMeanOneNodeAndNoOutput) {
  for (const long call : {SYS_mbind, SYS_get_mempolicy}) {
    expect_in_child([&] {
      refuse_calls({call}, EPERM);
      ::testing::internal::CaptureStderr();
      const bool no_nodes = sys::numa_nodes().empty();
      const Numa numa = Numa::probe();
      EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
      EXPECT_TRUE(no_nodes);
      EXPECT_EQ(numa.node_count(), 1);
      EXPECT_EQ(numa.cores_of(Node{0}), sys::allowed_cores());
    });
  }
}

TEST(Numa, CoresWithoutMemoryJoinTheNearestNode) {
  const Numa numa({{0, true, {0, 1}, {10, 30, 20, 40}},
                   {2, false, {2, 3, 4}, {30, 10, 12, 40}},
                   {5, true, {5}, {20, 12, 10, 40}},
                   {6, true, {}, {40, 40, 40, 10}}},
                  {1, 2, 3, 5});
  ASSERT_EQ(numa.node_count(), 3);
  EXPECT_EQ(numa.cores_of(Node{0}), 1);
  EXPECT_EQ(numa.cores_of(Node{1}), 3);
  EXPECT_EQ(numa.cores_of(Node{2}), 0);
}

TEST(Numa, FindsAThreadWhereItWasSentToRun) {
  const std::vector<unsigned> cpus = sys::allowed_cpus();
  if (cpus.size() < 2) GTEST_SKIP() << "needs two cores";
  const Numa numa({{0, true, {cpus[0]}, {10, 20}}, {1, true, {cpus[1]}, {20, 10}}},
                  {cpus[0], cpus[1]});
  std::jthread([&] {
    ::pthread_setname_np(::pthread_self(), "a) b (c");
    for (const Node node : {Node{1}, Node{0}}) {
      numa.run_on(node);
      EXPECT_EQ(numa.current_node(), node);
      std::jthread([&, tid = ::gettid()] {
        numa.run_on(node == Node{0} ? Node{1} : Node{0});
        EXPECT_EQ(numa.node_of_thread(tid), node);
      }).join();
    }
  }).join();
}

TEST(Numa, PlacesByTheKernelsNumberAndOnlyAmongSeveralNodes) {
  if (sys::get_mempolicy(nullptr, nullptr, 0, nullptr, 0) != 0)
    GTEST_SKIP() << "no memory policies";
  const std::vector<sys::NumaNode> machine = sys::numa_nodes();
  const auto real = std::ranges::find_if(machine, &sys::NumaNode::usable);
  ASSERT_NE(real, machine.end());
  const sys::Mapping memory = must(sys::Mapping::create(kMiB));
  const auto policy = [&] {
    int mode = -1;
    sys::get_mempolicy(&mode, nullptr, 0, memory.data(), MPOL_F_ADDR);
    return mode;
  };
  Numa({{real->id, true, {}, {10}}}, {}).place(memory.bytes(), Node{0});
  EXPECT_EQ(policy(), MPOL_DEFAULT);
  Numa({{999, true, {}, {10, 20}}, {real->id, true, {}, {20, 10}}}, {})
      .place(memory.bytes(), Node{1});
  EXPECT_EQ(policy(), MPOL_PREFERRED);
}

TEST(Numa, LearnsThePolicyThatNumactlSets) {
  if (sys::get_mempolicy(nullptr, nullptr, 0, nullptr, 0) != 0)
    GTEST_SKIP() << "no memory policies";
  const std::vector<sys::NumaNode> machine = sys::numa_nodes();
  const unsigned long node = 1UL << std::ranges::find_if(machine, &sys::NumaNode::usable)->id;
  std::jthread([&] {
    using enum sys::MemoryPolicy;
    for (const auto& [mode, policy] : {std::pair{MPOL_BIND, kConfined},
                                       {MPOL_PREFERRED, kConfined},
                                       {MPOL_INTERLEAVE, kInterleaved}}) {
      ASSERT_EQ(::syscall(SYS_set_mempolicy, mode, &node, 8 * sizeof node), 0);
      EXPECT_EQ(sys::memory_policy(), policy);
      EXPECT_EQ(Numa::probe().node_count(), 1);
    }
    ASSERT_EQ(::syscall(SYS_set_mempolicy, MPOL_PREFERRED, nullptr, 0UL), 0);
    EXPECT_EQ(sys::memory_policy(), kLocal);
  }).join();
}

TEST(Numa, LeavesConfinedMemoryToTheKernelAndDealsOutInterleavedFrames) {
  if (sys::get_mempolicy(nullptr, nullptr, 0, nullptr, 0) != 0)
    GTEST_SKIP() << "no memory policies";
  const std::vector<sys::NumaNode> machine = sys::numa_nodes();
  const int real = std::ranges::find_if(machine, &sys::NumaNode::usable)->id;
  const std::vector<sys::NumaNode> two{{999, true, {}, {10, 20}}, {real, true, {}, {20, 10}}};
  const sys::Mapping memory = must(sys::Mapping::create(kMiB));
  const Numa confined(two, {}, sys::MemoryPolicy::kConfined);
  confined.place(memory.bytes(), Node{1});
  int mode = -1;
  sys::get_mempolicy(&mode, nullptr, 0, memory.data(), MPOL_F_ADDR);
  EXPECT_EQ(mode, MPOL_DEFAULT);
  EXPECT_EQ(confined.home_of(4, Node{1}), Node{1});

  const Numa interleaved(two, {}, sys::MemoryPolicy::kInterleaved);
  EXPECT_EQ(interleaved.home_of(4, Node{1}), Node{0});
  EXPECT_EQ(interleaved.home_of(5, Node{0}), Node{1});
}

}  // namespace
}  // namespace memx::test
