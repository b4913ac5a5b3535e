// Seeded random operations on a pool and its spill file, against a list of the pages put in.
#include <deque>
#include <random>
#include <thread>

#include "tests/uffd/spill/fixture.h"

namespace memx::test {
namespace {

/// One thread's pages and leases.
class User {
 public:
  User(SpillFixture& fixture, uint64_t seed) : fixture_(fixture), random_(seed) {}

  /// Grows and shrinks in waves, which leaves sparse segments behind.
  void step() {
    const bool growing = ++steps_ / 2000 % 2 == 0;
    const uint64_t choice = below(100);
    if (pages.empty() || choice < (growing ? 70U : 25U)) return put();
    const size_t index = below(pages.size());
    if (choice < 85) {
      release(fixture_.pool, pages[index].id);
      pages[index] = pages.back();
      pages.pop_back();
      return;
    }
    // Leases are checked late, after their pages may have been moved or released.
    leases_.emplace_back(pages[index], lease_on(fixture_.pool, pages[index].id));
    if (below(2) == 0) end_leases(below(2));
  }

  void finish() {
    end_leases(0);
    EXPECT_OK(fixture_.check(pages));
    release_if(fixture_.pool, pages, [](uint64_t) { return true; });
  }

  uint64_t below(uint64_t limit) { return random_() % limit; }

  std::vector<Page> pages;
  size_t duplicates = 0;
  size_t refusals = 0;

 private:
  void put() {
    const uint64_t seed = below(8) == 0 ? below(64) : random_();
    Page page{seed, 1 + seed * 2654435761U % kPageSize};
    const auto kind = below(8) == 0 ? Pool::Kind::kCache : Pool::Kind::kOwned;
    const auto stored = page.put(fixture_.pool, kind, below(4) == 0 ? Node{1} : Node{0});
    if (stored) pages.push_back(page);
    refusals += stored ? 0 : 1;
    duplicates += stored && stored->duplicate ? 1 : 0;
  }

  void end_leases(size_t keep) {
    for (; leases_.size() > keep; leases_.pop_front()) {
      EXPECT_OK(fixture_.check(leases_.front().first, leases_.front().second));
    }
  }

  SpillFixture& fixture_;
  std::mt19937_64 random_;
  std::deque<std::pair<Page, Pool::Lease>> leases_;
  size_t steps_ = 0;
};

using ChurnTest = SpillFixture;

void expect_nothing_left(ChurnTest& test) {
  const Pool::Stats stats = test.pool.stats();
  EXPECT_EQ(stats.owned_bytes + stats.cache_bytes + stats.spilled_bytes, 0U);
  EXPECT_EQ(test.source.held, 0U);
  EXPECT_OK(test.spill.set_directory(test.dir.path())) << "an extent has leaked";
}

TEST_F(ChurnTest, AgreesWithAPlainModel) {
  User user(*this, 20261225);
  size_t compacted = 0;
  for (int round = 0; round < 240; ++round) {
    source.limit = user.below(4) == 0 ? source.held.load() : SIZE_MAX;
    for (int step = 0; step < 150; ++step) user.step();

    const size_t held = source.held;
    if (const uint64_t choice = user.below(10); choice < 3) {
      const uint64_t dead = pool.dead_bytes();
      const size_t freed = pool.compact(static_cast<unsigned>(user.below(120)), 1 + user.below(3));
      ASSERT_EQ(freed, (held - source.held) * kFrameSize);
      ASSERT_LE(freed, dead);
      compacted += freed;
    } else if (choice < 5) {
      engine.write_error = user.below(4) == 0 ? ENOSPC : 0;
      const Result<size_t> spilled = spill.write_oldest(1 + user.below(3));
      ASSERT_TRUE(spilled.ok() || engine.write_error != 0) << spilled.status().message();
    } else if (choice < 7) {
      spill.release_dead_space();
    }

    pool.audit();
    std::map<BlobId, size_t> copies;
    for (const Page& page : user.pages) copies[page.id] = page.size;
    uint64_t bytes = 0;
    for (const auto& [id, size] : copies) bytes += size;
    const Pool::Stats stats = pool.stats();
    ASSERT_EQ(stats.owned_bytes + stats.cache_bytes + stats.spilled_bytes, bytes);
    ASSERT_EQ(stats.owned_segment_bytes + stats.cache_segment_bytes, source.held * kFrameSize);
  }
  EXPECT_GT(compacted, 0U);
  EXPECT_GT(spill.bytes_written(), 0U);
  EXPECT_GT(user.duplicates, 0U);
  EXPECT_GT(user.refusals, 0U);
  user.finish();
  expect_nothing_left(*this);
}

TEST_F(ChurnTest, ThreadsLoseNothing) {
  std::atomic<size_t> compacted = 0;
  const auto work = [&](uint64_t seed) {
    User user(*this, seed);
    for (int step = 1; step <= 20'000; ++step) {
      user.step();
      if (step % 100 == 0) compacted += pool.compact(95, 2);
      if (step % 2000 == 0) spill.release_dead_space();
      if (step % 1000 == 0) pool.audit();
      if (step % 1500 == 0) {
        engine.write_error = user.below(4) == 0 ? EIO : 0;
        EXPECT_THAT(spill.write_oldest(2).status().code(), testing::AnyOf(0, EIO));
      }
    }
    user.finish();
  };
  std::array<std::thread, 4> threads;
  for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::thread(work, i);
  for (std::thread& thread : threads) thread.join();
  EXPECT_GT(compacted, 10 * kFrameSize);
  EXPECT_GT(spill.bytes_written(), 10 * kFrameSize);
  expect_nothing_left(*this);
}

}  // namespace
}  // namespace memx::test
