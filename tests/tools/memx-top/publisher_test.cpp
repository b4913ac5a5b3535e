// The process watches itself, so that the sanitizers see the publisher at work.
#include <memx_runtime.h>
#include <unistd.h>

#include <thread>

#include "tests/lib/fixtures.h"
#include "tools/memx-top/sampler.h"

namespace memx::top {
namespace {

using test::call;
using watch::Area;
using watch::Figures;

/// Waits for figures that satisfy it.
testing::AssertionResult publishes(const std::function<bool(const Figures&)>& wanted) {
  Sampler sampler({::getpid()});
  const Clock::time_point deadline = Clock::now() + std::chrono::minutes(1);
  while (Clock::now() < deadline) {
    const Sample sample = test::must(sampler.take());
    if (!sample.processes.empty() && wanted(sample.processes[0].figures)) {
      return testing::AssertionSuccess();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return testing::AssertionFailure() << "they were never published";
}

bool has_nothing(const Figures& figures) {
  return figures.areas.empty() && figures.totals.split.total() == 0;
}

memx_runtime_context_t* create_context(const std::string& name) {
  memx_runtime_context_t* context = nullptr;
  EXPECT_OK(call(memx_runtime_context_create(name.c_str(), &context)));
  return context;
}

TEST(Publisher, MapsAModelAndForgetsItWhenItIsClosed) {
  ASSERT_OK(call(memx_set_budget(128 * kMiB)));
  test::OpenModel model = test::open_model(test::sample().capsule);
  EXPECT_TRUE(publishes([](const Figures& figures) {
    return figures.areas.size() == 1 && figures.areas[0].name.view() == test::sample().capsule &&
           figures.areas[0].split.disk_bytes == figures.areas[0].size_bytes;
  }));

  const MutableBytes large = test::tensor_bytes(model, "large");
  ASSERT_OK(call(memx_model_hold(model.get(), &large[16 * kMiB], 4 * kMiB)));
  EXPECT_TRUE(publishes([](const Figures& figures) {
    const auto& cells = figures.areas.at(0).cells;
    return figures.totals.held_bytes >= 4 * kMiB && cells[72].resident == watch::Cell::kWhole &&
           cells[0].disk == watch::Cell::kWhole && cells.back().disk == watch::Cell::kWhole;
  }));
  model.reset();
  EXPECT_TRUE(publishes(has_nothing));
}

TEST(Publisher, LeavesOutTheSmallestAreasAndStillCountsThem) {
  constexpr size_t kCount = watch::kMostAreas + 10;
  std::vector<std::pair<memx_runtime_context_t*, void*>> owned;
  uint64_t pages = 0;
  for (size_t index = 0; index < kCount; ++index) {
    const size_t size = index * 37 % kCount + 1;
    memx_runtime_context_t* context = create_context(std::to_string(size));
    owned.emplace_back(context, memx_runtime_context_malloc(context, size * kPageSize));
    pages += size;
  }
  EXPECT_TRUE(publishes([&](const Figures& figures) {
    return figures.totals.omitted_areas == 10 &&
           figures.totals.split.untouched_bytes == pages * kPageSize &&
           std::ranges::min(figures.areas, {}, &Area::size_bytes).name.view() == "11";
  }));
  for (const auto& [context, memory] : owned) {
    memx_runtime_context_free(context, memory);
    EXPECT_OK(call(memx_runtime_context_destroy(context)));
  }
  EXPECT_TRUE(publishes(has_nothing));
}

TEST(Publisher, ShowsAllocationsWithoutAContext) {
  void* const memory = memx_runtime_malloc(3 * kPageSize);
  EXPECT_TRUE(publishes([](const Figures& figures) {
    return figures.areas.size() == 1 && figures.areas[0].kind == Area::Kind::kLoose &&
           figures.areas[0].size_bytes == 3 * kPageSize && figures.areas[0].cell_count == 3;
  }));
  memx_runtime_free(memory);
  EXPECT_TRUE(publishes(has_nothing));
}

TEST(Publisher, KeepsUpWithModelsContextsAndHeapsThatComeAndGo) {
  std::jthread churn([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const test::OpenModel model = test::open_model(test::sample().capsule);
      memx_runtime_context_t* context = create_context("brief");
      // Large, so that its survey takes several turns and finds it gone.
      EXPECT_NE(memx_runtime_context_malloc(context, 8 * kGiB), nullptr);
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
      memx_runtime_shutdown();
      EXPECT_OK(call(memx_runtime_context_destroy(context)));
    }
  });
  int updates = 0;
  EXPECT_TRUE(publishes([&, last = uint64_t{0}](const Figures& figures) mutable {
    EXPECT_LE(figures.areas.size(), 2U);
    if (figures.totals.time_nanoseconds != last) ++updates;
    last = figures.totals.time_nanoseconds;
    return updates == 8;
  }));
  churn = {};
  EXPECT_TRUE(publishes(has_nothing));
}

TEST(Publisher, SlowsDownWhenNothingHappens) {
  test::open_model(test::sample().capsule);
  EXPECT_TRUE(publishes([](const Figures& figures) {
    return figures.totals.next_update_in_nanoseconds >= 1'000'000'000;
  }));
}

}  // namespace
}  // namespace memx::top
