#include "uffd/transfer/worker_pool.h"

#include <semaphore>

#include "tests/support/expect.h"
#include "tests/uffd/made_up_nodes.h"

namespace memx::test {
namespace {

using namespace std::chrono_literals;

/// Background tasks that run until they are let go.
class Workers : public testing::Test {
 protected:
  void start(size_t nodes, unsigned cores, unsigned threads) {
    numa.emplace(made_up_nodes(nodes));
    pool.emplace(*backend, *numa, cores, Clock::steady());
    ASSERT_OK(pool->start(threads, [](const Fault&, Node) {}));
  }

  void TearDown() override {
    permits.release(1000);
    pool.reset();
  }

  void pace(WorkerPool::Pace pace) {
    if (pool->set_pace(pace)) pool->wake_decoders();
  }

  void post(size_t node) {
    pool->post(static_cast<Node>(node), WorkerPool::Priority::kBackground, [this, node] {
      {
        const std::lock_guard lock(mutex);
        begun.push_back(node);
      }
      changed.notify_all();
      permits.acquire();
    });
  }

  /// The nodes of the tasks that have begun, once there are `count`, and any more had their chance.
  std::vector<size_t> await(size_t count) {
    std::unique_lock lock(mutex);
    changed.wait_for(lock, 30s, [&] { return begun.size() >= count; });
    changed.wait_for(lock, 5ms, [&] { return begun.size() > count; });
    return begun;
  }

  const std::unique_ptr<FaultBackend> backend =
      must(FaultBackend::create(Settings::Faults::kSignalCopy));
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<size_t> begun;
  std::counting_semaphore<> permits{0};
  std::optional<Numa> numa;
  std::optional<WorkerPool> pool;
};

TEST_F(Workers, FollowTheBacklogWhileATeamHasEveryCore) {
  start(1, 64, 40);
  pace({.running_readers = 64, .reader_waits = false, .most = 40});
  for (int i = 0; i < 8; ++i) post(0);
  EXPECT_EQ(await(4).size(), 4U);
  for (int i = 0; i < 92; ++i) post(0);
  EXPECT_EQ(await(16).size(), 16U);
  pace({.running_readers = 63, .reader_waits = true, .most = 40});
  EXPECT_EQ(await(32).size(), 32U);
}

TEST_F(Workers, NodesShareTheReserveAndTakeTurns) {
  start(8, 128, 16);
  pace({.running_readers = 0, .reader_waits = true, .most = 1});
  const std::vector<size_t> order{7, 2, 7, 5, 0, 2, 2, 7};
  for (const size_t node : order) post(node);
  for (size_t count = 1; count < order.size(); ++count) {
    ASSERT_EQ(await(count).size(), count);
    permits.release();
  }
  EXPECT_EQ(await(order.size()), order);
}

TEST(ThreadNodes, LooksAgainOnlyAfterAWhile) {
  if (sys::allowed_cpus().size() < 2) GTEST_SKIP() << "needs two cores";
  const Numa numa = made_up_nodes(2);
  struct : Clock {
    Time now() const override { return time; }
    std::chrono::milliseconds timeout_until(Time) override { return {}; }
    Time time{1h};
  } clock;
  ThreadNodes nodes(numa, clock);
  std::jthread([&] {
    numa.run_on(Node{1});
    EXPECT_EQ(nodes.node_of(::gettid()), Node{1});
    numa.run_on(Node{0});
    clock.time += ThreadNodes::kMemory - 1ms;
    EXPECT_EQ(nodes.node_of(::gettid()), Node{1});
    clock.time += 1ms;
    EXPECT_EQ(nodes.node_of(::gettid()), Node{0});
  }).join();
}

}  // namespace
}  // namespace memx::test
