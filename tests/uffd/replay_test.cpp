// The policies together, on traces from two cores to 128.
#include "tests/uffd/replay.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace memx::test {
namespace {

/// Attention and MLP matrices in the proportions of Llama, for a hidden size of `width`.
std::vector<PageRange> transformer(uint64_t width, size_t layers) {
  const uint64_t square = width * width * 2;
  std::vector<uint64_t> sizes;
  for (size_t layer = 0; layer < layers; ++layer) {
    for (const uint64_t quarters : {4, 1, 1, 4, 13, 13, 13}) sizes.push_back(square / 4 * quarters);
  }
  return tensors_of(sizes);
}

uint64_t size_of(const std::vector<PageRange>& tensors) { return tensors.back().end() * kPageSize; }

double over(uint64_t part, uint64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// The disk's time for what does not fit, over the time taken.
double share_of_disk_speed(const Replay& replay, const Replay::Tally& tally, double disk_rate) {
  return static_cast<double>(replay.pages_beyond_budget() * kPageSize) / disk_rate / tally.seconds;
}

TEST(Replay, A700GbModelOn128CoresKeepsTheDiskBusyAndReadsOnlyWhatDoesNotFit) {
  const std::vector<PageRange> tensors = transformer(16384, 107);
  ASSERT_GT(size_of(tensors), 700'000'000'000U);
  const SimulatedMachine server{.budget = 512 * kGiB, .disk_rate = 25e9, .thread_rate = 4e9};
  Replay replay(server, tensors);
  const Replay::Tally tally = replay.settle(split_among(128, tensors), 3);
  EXPECT_LT(over(tally.pages_read, replay.pages_beyond_budget()), 1.05);
  EXPECT_LT(over(tally.demands, tally.loads), 0.05);
  EXPECT_GT(share_of_disk_speed(replay, tally, server.disk_rate), 0.9);
}

TEST(Replay, ReadAheadCoversTheLatencyOfRemoteStorage) {
  const std::vector<PageRange> tensors = transformer(4096, 32);
  const SimulatedMachine remote{.budget = 6 * kGiB, .disk_rate = 10e9, .disk_latency = 20e-3};
  Replay replay(remote, tensors);
  const Replay::Tally tally = replay.settle(split_among(4, tensors));
  // 14 frames under way would give 0.15.
  EXPECT_GT(share_of_disk_speed(replay, tally, remote.disk_rate), 0.75);
}

TEST(Replay, ATeamOfAnySizeReadsAboutAsMuchAndAsFastAsOneThread) {
  for (const uint64_t width : {640, 2048, 4096}) {
    const std::vector<PageRange> tensors = transformer(width, width == 640 ? 96 : 32);
    const SimulatedMachine machine{.budget = size_of(tensors) / 2};
    const Replay::Tally alone = Replay(machine, tensors).settle(split_among(1, tensors));
    for (const size_t threads : {2, 7, 32, 128}) {
      SCOPED_TRACE(testing::Message() << threads << " threads, width " << width);
      const Replay::Tally team = Replay(machine, tensors).settle(split_among(threads, tensors));
      EXPECT_LT(over(team.pages_read, alone.pages_read), 1.1);
      EXPECT_LT(team.seconds / alone.seconds, 1.1);
      EXPECT_LT(over(team.demands, team.loads), 0.1);
    }
  }
}

TEST(Replay, ATeamLearnsAnyOrderOfTensors) {
  const std::vector<PageRange> tensors = tensors_of(std::vector<uint64_t>(300, 12 * kMiB));
  std::vector<PageRange> order = tensors;
  std::shuffle(order.begin(), order.end(), std::mt19937(3));
  for (const size_t threads : {1, 4, 64}) {
    Replay replay({.budget = size_of(tensors) / 3}, tensors);
    const Replay::Tally tally = replay.settle(split_among(threads, order), 5);
    EXPECT_LT(over(tally.pages_read, replay.pages_beyond_budget()), 1.05) << threads;
    EXPECT_LT(over(tally.demands, tally.loads), 0.02) << threads;
  }
}

TEST(Replay, ThreadsThatGoTheirOwnWaysAreEachReadAheadFor) {
  for (const auto& tensors : {transformer(1024, 64), tensors_of({2 * kGiB})}) {
    const uint64_t pages = tensors.back().end();
    std::vector<Script> scripts{{{0, pages}}};
    for (const uint64_t start : {pages / 4, pages / 2}) {
      scripts.push_back({{start, pages - start}, {0, start}});
    }
    const Replay::Tally tally = Replay({.budget = size_of(tensors) / 4}, tensors).settle(scripts);
    EXPECT_LT(over(tally.demands, tally.loads), 0.05) << tensors.size();
    EXPECT_LT(over(tally.pages_read, 3 * pages), 0.85) << tensors.size();
  }
}

TEST(Replay, ATeamScansOneHugeTensorAgainAndAgain) {
  const std::vector<PageRange> tensors = tensors_of({2 * kGiB});
  for (const size_t threads : {1, 2, 16}) {
    Replay replay({.budget = kGiB}, tensors);
    const Replay::Tally tally = replay.settle(split_among(threads, tensors), 5);
    EXPECT_LT(over(tally.pages_read, replay.pages_beyond_budget()), 1.15) << threads;
    EXPECT_LT(over(tally.demands, tally.loads), 0.05) << threads;
  }
}

Script random_rows(const std::vector<PageRange>& tables, size_t count, std::mt19937& random) {
  Script rows;
  for (size_t i = 0; i < count; ++i) {
    const PageRange table = tables[i % tables.size()];
    rows.push_back({table.first + random() % table.count, 1});
  }
  return rows;
}

TEST(AccessOrder, ALoneReaderThatReturnsToBeforeItsFirstFaultBeginsAnew) {
  using Presence = AccessOrder::Presence;
  constexpr uint32_t kFrames = 40;
  const PageRange tensor{0, kFrames * kPagesPerFrame};
  AccessOrder order({&tensor, 1}, tensor.count);
  AccessOrder::Trail trail;
  const auto read = [&](uint32_t first, uint32_t end) {
    for (uint64_t frame = first; frame < end; ++frame) {
      order.observe(trail, {1, frame * kPagesPerFrame, tensor, Presence::kTripwire},
                    [](uint32_t) { return Time::min(); });
    }
  };
  // The first frames were resident in that pass.
  read(8, kFrames);
  read(0, 6);
  const auto next =
      order.predict(trail.team, 5, 4, [](uint32_t, Time) { return Presence::kMissing; });
  ASSERT_EQ(next.size(), 4U);
  for (uint32_t i = 0; i < next.size(); ++i) EXPECT_EQ(next[i].frame, 6 + i);
}

TEST(Replay, RowsAreReadAsPagesFromOneTableOrMany) {
  std::mt19937 random(1);
  for (const auto& tables : {tensors_of({8 * kGiB}), tensors_of(std::vector(26, 300 * kMiB))}) {
    for (const size_t threads : {1, 32}) {
      std::vector<Script> scripts(threads);
      for (Script& script : scripts) script = random_rows(tables, 16'000 / threads, random);
      const Replay::Tally tally = Replay({.budget = kGiB}, tables).settle(scripts, 2);
      EXPECT_LT(over(tally.pages_read, 16'000), 3) << tables.size() << " tables, " << threads;
    }
  }
}

TEST(Replay, LookUpsInATiedEmbeddingLeaveItsScanReadAhead) {
  std::vector<uint64_t> sizes(200, 3 * kMiB);
  sizes[0] = 200 * kMiB;
  const std::vector<PageRange> tensors = tensors_of(sizes);
  std::vector<PageRange> order = tensors;
  std::ranges::rotate(order, order.begin() + 1);
  std::mt19937 random(1);
  Replay replay({.budget = size_of(tensors) / 3}, tensors);
  for (int token = 0; token < 12; ++token) {
    std::vector<Script> scripts = split_among(4, order);
    for (Script& script : scripts) script.emplace(script.begin());
    const Script rows = random_rows({tensors[0]}, token % 6 == 0 ? 50 : 1, random);
    scripts[0].insert(scripts[0].begin(), rows.begin(), rows.end());
    const Replay::Tally tally = replay.run(scripts);
    if (token < 3) continue;
    EXPECT_LT(over(tally.demands, tally.loads), 0.1) << token;
    EXPECT_LT(over(tally.pages_read, replay.pages_beyond_budget()), 1.15) << token;
  }
}

TEST(Replay, SkewedExpertsCostLittleMoreThanIfTheirOddsWereKnown) {
  constexpr size_t kExperts = 900;
  std::vector<PageRange> experts = tensors_of(std::vector(kExperts, 8 * kMiB));
  Replay replay({.budget = size_of(experts) / 3}, experts);
  std::mt19937 random(1);
  std::vector<double> odds;
  for (size_t rank = 1; rank <= kExperts; ++rank) odds.push_back(1 / static_cast<double>(rank));
  std::discrete_distribution<size_t> pick(odds.begin(), odds.end());
  // Twice, so that it also has to forget the first favourites.
  for (int fashion = 0; fashion < 2; ++fashion) {
    std::shuffle(experts.begin(), experts.end(), random);
    uint64_t needed = 0;
    Replay::Tally tally;
    for (int round = 0; round < 3; ++round) {
      Script picks;
      needed = 0;
      for (int i = 0; i < 10'000; ++i) {
        const size_t rank = pick(random);
        picks.push_back(experts[rank]);
        needed += rank >= kExperts / 3 ? experts[rank].count : 0;
      }
      tally = replay.run({picks});
    }
    EXPECT_LT(over(tally.pages_read, needed), 1.15) << fashion;
  }
}

}  // namespace
}  // namespace memx::test
