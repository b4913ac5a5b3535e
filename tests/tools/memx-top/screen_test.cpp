#include "tools/memx-top/screen.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <clocale>
#include <cstring>
#include <random>

#include "capsule/printable.h"
#include "tests/support/weights.h"
#include "tests/tools/memx-top/samples.h"
#include "tools/memx-top/bars.h"
#include "tools/memx-top/formats.h"

namespace memx::top {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr Size kStandard{80, 24};

std::string text_of(const Lines& lines) {
  std::string all;
  for (const Line& line : lines) all += line.text() + "\n";
  return all;
}

class Screen : public testing::Test {
 protected:
  Screen() { use_locale("C"); }
  ~Screen() override { use_locale("C"); }
  static void use_locale(const char* name) { ASSERT_NE(std::setlocale(LC_CTYPE, name), nullptr); }

  std::string after(std::initializer_list<Key> keys, Size size = kStandard) {
    for (const Key key : keys) view = after_key(view, key, sample, size);
    return text_of(lay_out(sample, view, size));
  }

  Sample sample;
  View view;
};

TEST_F(Screen, TheFirstRowIsSelectedUntilAKeyChoosesAProcess) {
  sample.processes = {process_with_model(1), process_with_model(2)};
  EXPECT_THAT(after({Key::kNone}), testing::HasSubstr("process 1 of 2"));
  sample.processes[1].figures.totals.managed_bytes *= 2;
  EXPECT_THAT(after({Key::kNone}), testing::HasSubstr("process 1 of 2"));

  after({Key::kFirst});
  sample.processes[0].figures.totals.managed_bytes *= 4;
  EXPECT_THAT(after({Key::kNone}), testing::HasSubstr("process 2 of 2"));
}

TEST_F(Screen, WhatProcessesShareIsShownAndCountsOnce) {
  sample.processes = {process_with_model(1), process_with_model(2)};
  EXPECT_THAT(after({Key::kNone}),
              testing::AllOf(HasSubstr("in 2.0 GiB"), Not(HasSubstr("Shared"))));
  for (Process& process : sample.processes) {
    process.figures.totals.shared_bytes = 768 * kMiB;
    process.figures.totals.proportional_bytes = 640 * kMiB;
  }
  EXPECT_THAT(after({Key::kNone}), HasSubstr("in 1.2 GiB"));
  EXPECT_THAT(after({Key::kNone}), ContainsRegex("Shared +768 MiB .* counts as 640 MiB"));
}

TEST_F(Screen, FiguresHaveThreeDigits) {
  EXPECT_EQ(size_text(uint64_t{999}), "999 B");
  EXPECT_EQ(size_text(1000 * kMiB), "1.0 GiB");
  EXPECT_EQ(size_text(9.96 * kGiB), "10 GiB");
  EXPECT_EQ(size_text(UINT64_MAX), "16 EiB");
  EXPECT_EQ(count_text(12'345), "12k");
  EXPECT_EQ(duration_text(62e-6), "62 us");
  EXPECT_EQ(percent_text(0.001), "<1%");
  EXPECT_EQ(ratio_text(1.488), "1.49x");
}

TEST_F(Screen, LinesCountColumnsAndNotBytes) {
  EXPECT_EQ(Line("é\x1b").text(), "\\xc3\\xa9\\x1b");
  use_locale("C.UTF-8");
  const Line wide("模型e\u0301");
  EXPECT_EQ(wide.width(), 5);
  EXPECT_EQ(wide.cut(4).text(), "模…");
  EXPECT_EQ(wide.left(4).width(), 4);
  EXPECT_EQ(wide.cut_start(4).text(), "…型e\u0301");
}

TEST_F(Screen, PicturesKeepTheProportions) {
  EXPECT_EQ(split_bar({1, 4, 2, 2, 1}, 10).text(), "@####==--.");
  EXPECT_EQ(split_bar({}, 10).text(), "");
  EXPECT_EQ(sparkline(std::array{9.0, 0.0, 0.01, 4.0, 8.0}, 8, 4, Style::kPlain).text(), "_.=#");
  // No cell is mostly resident, and still a fifth of the map is.
  const std::string map = residency_map(process_with_model().figures.areas[0], 50).text();
  EXPECT_EQ(std::ranges::count(map, '#'), 10);
  EXPECT_THAT(map, Not(HasSubstr("##")));
}

TEST_F(Screen, TheSelectionStaysInViewAndFollowsItsProcess) {
  for (int pid = 100; pid < 150; ++pid) {
    sample.processes.push_back(process_with_model(pid));
    sample.processes.back().figures.totals.managed_bytes += pid;
  }
  EXPECT_THAT(after({Key::kUp}), ContainsRegex("> +149 python"));
  for (int pid = 148; pid >= 100; --pid) {
    const std::string screen = after({Key::kDown});
    ASSERT_THAT(screen, ContainsRegex(fmt::format("> +{} python", pid)));
    ASSERT_THAT(screen, HasSubstr("Written"));
  }
  EXPECT_THAT(after({Key::kDown}), HasSubstr("process 50 of 50"));
  EXPECT_THAT(after({Key::kReverse}), HasSubstr("process 1 of 50"));
  EXPECT_EQ(view.pid, 100);
  sample.processes.erase(sample.processes.begin());
  EXPECT_THAT(after({Key::kNone}), ContainsRegex("> +101 python"));
}

TEST_F(Screen, SortingGoesRoundTheColumnsThatAreShown) {
  sample.processes = {process_with_model(1), process_with_model(2)};
  sample.processes[1].rates->stalled = 0.9;
  for (const char* title : {"vWHERE", "vRATIO", "vFAULT/s", "vSTALL"}) {
    EXPECT_THAT(after({Key::kNextSort}), HasSubstr(title));
  }
  EXPECT_EQ(sorted(sample.processes, view.order)[0]->pid, 2);
  EXPECT_THAT(after({Key::kNextSort, Key::kNextSort}), HasSubstr("^PID"));
  EXPECT_THAT(after({Key::kPreviousSort}), HasSubstr("vREAD/s"));
}

TEST_F(Screen, NamesAModelByItsFileOrItsRepository) {
  watch::Area& model = sample.processes.emplace_back(process_with_model()).figures.areas[0];
  EXPECT_THAT(after({}), ContainsRegex("model +llama.memx "));
  model.name = watch::Text<256>("/hub/models--openai-community--gpt2/snapshots/607a30d");
  EXPECT_THAT(after({}), ContainsRegex("model +gpt2 "));
  model.name = watch::Text<256>("/models/gemma/");
  EXPECT_THAT(after({}), ContainsRegex("model +gemma "));
}

TEST_F(Screen, ShowsAVbarAndThePoolOnEachNode) {
  Process& process = sample.processes.emplace_back(process_with_model());
  watch::Totals& totals = process.figures.totals;
  totals.pool_bytes = 100 * kMiB;
  totals.pool_hole_bytes = 7 * kMiB;
  totals.placement_count = 2;
  totals.placements = {{{0, 60 * kMiB}, {2, 40 * kMiB}}};
  watch::Area& vbar = process.figures.areas.emplace_back();
  vbar.kind = watch::Area::Kind::kVbar;
  vbar.priority = 3;
  vbar.watermark_bytes = vbar.split.resident_bytes = 96 * kMiB;
  vbar.pinned_bytes = 32 * kMiB;
  EXPECT_THAT(after({}), HasSubstr("7% fragmented   60 MiB on node 0   40 MiB on node 2"));
  const std::string details = after({Key::kEnter});
  EXPECT_THAT(details, HasSubstr("@ pinned 32 MiB   # resident 64 MiB"));
  EXPECT_THAT(details, HasSubstr("priority 3   watermark 96 MiB"));
}

/// Any bytes that read_block() would let through. Half of the words are small, to look real.
template <class Struct>
Struct arbitrary(std::mt19937_64& random) {
  std::array<uint64_t, sizeof(Struct) / sizeof(uint64_t)> words;
  for (uint64_t& word : words) word = random() % 8 == 0 ? 0 : random() >> (random() % 2 * 40);
  return std::bit_cast<Struct>(words);
}

Process arbitrary_process(std::mt19937_64& random) {
  Process process;
  process.pid = static_cast<int>(random() % 4'194'304);
  const std::vector<std::byte> name = test::random_bytes(random() % 99, random());
  process.command = process.name = {reinterpret_cast<const char*>(name.data()), name.size()};
  watch::Totals& totals = process.figures.totals = arbitrary<watch::Totals>(random);
  totals.bucket_count %= watch::kMostBuckets + 1;
  totals.placement_count %= watch::kMostNodes + 1;
  process.rates = rates_between(arbitrary<watch::Totals>(random), totals);
  process.history.assign(random() % 50, process.rates.value_or(Rates()));
  for (uint64_t count = random() % 5; count > 0; --count) {
    auto& area = process.figures.areas.emplace_back(arbitrary<watch::Area>(random));
    area.kind = static_cast<watch::Area::Kind>(random() % 4);
    area.cell_count %= watch::kMostCells + 1;
  }
  return process;
}

TEST_F(Screen, AnyFiguresFitAnyWindowAsText) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 400; ++round) {
    use_locale(round % 2 == 0 ? "C" : "C.UTF-8");
    sample = {};
    for (uint64_t count = random() % 4; count > 0; --count) {
      sample.processes.push_back(arbitrary_process(random));
    }
    sample.skipped.resize(random() % 3, {1, "\x1b[2J", "torn"});
    sample.machine.gpus.resize(random() % 9, {0, "", {random(), random()}});
    const Size size{static_cast<int>(random() % 200), static_cast<int>(random() % 40)};
    view = after_key(view, static_cast<Key>(random() % (static_cast<int>(Key::kHelp) + 1)), sample,
                     size);

    const Lines lines = lay_out(sample, view, size);
    ASSERT_EQ(std::ssize(lines), size.height);
    for (const Line& line : lines) {
      ASSERT_LE(Line(line.text()).width(), size.width);
      ASSERT_EQ(line.text(), printable(line.text()));
    }
    for (std::string output : {to_json(sample), to_prometheus(sample)}) {
      std::erase(output, '\n');
      ASSERT_TRUE(output == printable(output)) << "round " << round;
    }
  }
}

}  // namespace
}  // namespace memx::top
