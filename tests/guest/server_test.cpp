// Eight nodes, memory policies and a CPU quota. Each test starts memx in a child of its own.
#include <linux/mempolicy.h>

#include <filesystem>

#include "core/text.h"
#include "tests/guest/nodes.h"
#include "tests/lib/child_process.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;

constexpr int kNodes = 8;

void in_child(const std::function<void()>& body) { EXPECT_EQ(outcome_of(spawn(body)), 0); }

/// As numactl does before it starts a program.
void set_policy(int mode, unsigned long nodes) {
  ASSERT_EQ(::syscall(SYS_set_mempolicy, mode, &nodes, 8 * sizeof nodes), 0);
}

std::vector<fs::path> threads_named(std::string_view name) {
  std::vector<fs::path> threads;
  for (const fs::directory_entry& task : fs::directory_iterator("/proc/self/task")) {
    std::string its_name;
    std::ifstream(task.path() / "comm") >> its_name;
    if (its_name == name) threads.push_back(task.path());
  }
  return threads;
}

/// Of all handlers together: the number after `key` in one of a thread's files.
uint64_t sum_over_handlers(const char* file, std::string_view key) {
  uint64_t sum = 0;
  for (const fs::path& thread : threads_named("memx-handler")) {
    sum += text::keyed_number(must(text::read(thread / file)), key).value();
  }
  return sum;
}

/// Reads the small model on node 0. Returns where its frames are, and then where its pool is.
std::pair<Spread, Spread> place_a_model() {
  EXPECT_OK(call(memx_runtime_init()));
  const OpenModel model = open_model("/models/small.memx");
  const Spread before = spread_of_process();
  Spread frames{};
  on_node(0, [&] { expect_right_bytes(model, "/models/small.sums"); });
  for (size_t i = 0; i < memx_model_tensor_count(model.get()); ++i) {
    auto tensor = sized<memx_tensor_info_t>();
    EXPECT_OK(call(memx_model_tensor_at(model.get(), i, &tensor)));
    const Spread spread = spread_of({static_cast<const std::byte*>(tensor.data), tensor.size});
    std::ranges::transform(frames, spread, frames.begin(), std::plus());
  }
  EXPECT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_POOL)));
  Spread pool = spread_of_process();
  std::ranges::transform(pool, before, pool.begin(), std::minus());
  return {frames, pool};
}

/// The nodes that have more than a little, as a mask.
unsigned long nodes_of(const Spread& spread, int64_t little) {
  unsigned long nodes = 0;
  for (int node = 0; node < kNodes; ++node) nodes |= spread[node] > little ? 1UL << node : 0;
  return nodes;
}

void read_on_every_node_at_the_least_budget() {
  ASSERT_OK(call(memx_set_budget(16 * kMiB)));
  const OpenModel model = open_model("/models/small.memx");
  std::vector<std::jthread> readers;
  readers.reserve(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    readers.emplace_back(on_node, node, [&] { expect_right_bytes(model, "/models/small.sums"); });
  }
  readers.clear();
  EXPECT_EQ(counters().overdrafts, 0U);
  EXPECT_GT(counters().evicted_bytes, 0U);
}

TEST(Server, EightNodesReadAModelAtTheLeastBudget) {
  in_child(read_on_every_node_at_the_least_budget);
}

TEST(Server, FiveNodesReadAModelAtTheLeastBudget) {
  in_child([] {
    set_policy(MPOL_BIND, 0b11111);
    read_on_every_node_at_the_least_budget();
  });
}

TEST(Server, AFaultIsServedOnItsNodeWithoutWakingTheOthersOrReadingProc) {
  in_child([] {
    constexpr size_t kFaults = 512;
    const Allocation allocation(2 * kFaults * kPageSize, MEMX_TENSOR_FLAG_NO_COMPRESS);
    const uint64_t sleeps = sum_over_handlers("status", "voluntary_ctxt_switches");
    const uint64_t bytes = sum_over_handlers("io", "rchar");
    on_node(5, [&] {
      // Apart and backwards, so that each is a fault of its own.
      for (size_t i = kFaults; i-- > 0;) allocation.words()[2 * i * kPageSize / 8] = 1;
    });
    EXPECT_LT(sum_over_handlers("status", "voluntary_ctxt_switches") - sleeps, 4 * kFaults);
    // A fault's message has 32 bytes, and a thread's line in /proc about 300.
    EXPECT_LT(sum_over_handlers("io", "rchar") - bytes, 150 * kFaults);
    EXPECT_EQ(nodes_of(spread_of(std::as_bytes(allocation.words())), 0), 1UL << 5);
  });
}

TEST(Server, MemoryPoliciesAreKept) {
  for (const auto& [mode, nodes] : {std::pair{MPOL_INTERLEAVE, 0b10100110UL},
                                    {MPOL_PREFERRED, 0b1000000UL},
                                    {MPOL_BIND, 0b1000UL}}) {
    SCOPED_TRACE(mode);
    in_child([&] {
      set_policy(mode, nodes);
      const auto [frames, pool] = place_a_model();
      EXPECT_EQ(nodes_of(frames, 0), nodes);
      EXPECT_EQ(nodes_of(pool, kMiB), nodes);
    });
  }
}

// A node has 256 MiB. The allocation outgrows the nearest, and must go on in the other that it may
// use.
TEST(Server, ABindingHoldsWhenOneOfItsNodesIsFull) {
  in_child([] {
    constexpr unsigned long kBound = 0b10001000;
    set_policy(MPOL_BIND, kBound);
    const Allocation allocation(272 * kMiB, MEMX_TENSOR_FLAG_NO_COMPRESS);
    const Spread before = spread_of_process();
    on_node(3, [&] { std::ranges::fill(allocation.words(), 1); });
    Spread gained = spread_of_process();
    std::ranges::transform(gained, before, gained.begin(), std::minus());
    EXPECT_EQ(nodes_of(gained, kMiB), kBound);
  });
}

TEST(Server, TheCpuQuotaOfAnAncestorSizesTheWorkers) {
  ASSERT_TRUE(fs::create_directories("/sys/fs/cgroup/pod/box"));
  ASSERT_TRUE(std::ofstream("/sys/fs/cgroup/pod/cpu.max") << "250000 100000" << std::flush);
  for (const bool limited : {false, true}) {
    in_child([&] {
      if (limited) {
        ASSERT_TRUE(std::ofstream("/sys/fs/cgroup/pod/box/cgroup.procs") << 0 << std::flush);
      }
      // All eight CPUs then belong to one node.
      set_policy(MPOL_PREFERRED, 1);
      expect_right_bytes(open_model("/models/small.memx"), "/models/small.sums");
      EXPECT_EQ(threads_named("memx-decoder").size(), limited ? 3 : 8);
    });
  }
  in_child([] {
    ASSERT_TRUE(std::ofstream("/sys/fs/cgroup/pod/box/cgroup.procs") << 0 << std::flush);
    read_on_every_node_at_the_least_budget();
  });
  EXPECT_TRUE(fs::remove("/sys/fs/cgroup/pod/box") && fs::remove("/sys/fs/cgroup/pod"));
}

}  // namespace
}  // namespace memx::test
