// A pager on the real kernel, with each back end, tuned and with the fallbacks.
#pragma once

#include <chrono>
#include <cstring>
#include <thread>

#include "capsule/build.h"
#include "tests/support/expect.h"
#include "tests/support/fake_clock.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"
#include "uffd/pager.h"

namespace memx::test {

using Path = Settings::Faults;

class PagerTest : public testing::TestWithParam<Path> {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_THREAD__)
    if (GetParam() != Path::kMove) {
      GTEST_SKIP()
          << "ThreadSanitizer cannot see write protection, which orders every eviction here";
    }
#endif
    const auto probe = Pager::create(settings(kMinimumBudget));
    if (!probe.ok() && !uses_signals()) GTEST_SKIP() << probe.status().message();
  }

  static bool uses_signals() {
    return GetParam() == Path::kSignal || GetParam() == Path::kSignalCopy;
  }

  Settings settings(uint64_t budget) const {
    return {.budget = budget,
            .spill_dir = dir.path(),
            .faults = GetParam(),
            .io = GetParam() == Path::kMove ? Settings::Io::kAuto : Settings::Io::kPread};
  }

  void TearDown() override {
    if (pager) pager->audit();
  }

  /// The pager is audited every few milliseconds, whatever it is doing.
  void start(const Settings& chosen, Clock& clock = Clock::steady(),
             MemoryProbe probe = MemoryProbe(), Numa numa = Numa::probe()) {
    auditor_ = {};
    pager = must(Pager::create(chosen, std::move(probe), clock, std::move(numa)));
    auditor_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        pager->audit();
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      }
    });
  }
  void start(uint64_t budget, Clock& clock = Clock::steady()) { start(settings(budget), clock); }

  /// Moves `fake_clock` on in small steps, and calls `each_step` before each.
  template <class Step>
  void let_pass(Duration time, Step each_step) {
    constexpr std::chrono::milliseconds kStep{50};
    for (; time > Duration::zero(); time -= kStep) {
      each_step();
      fake_clock.advance(kStep);
    }
  }
  void let_pass(Duration time) {
    let_pass(time, [] {});
  }

  /// A heap with one allocation of `size` bytes.
  std::unique_ptr<Space> heap_of(size_t size, Hint hint = {Element::kBf16, Role::kKvCache}) {
    auto heap = must(pager->map_heap(kGiB / kPageSize));
    heap->allocate(PageRange::covering(0, size), hint);
    return heap;
  }

  /// A frame may be stored before its memory is freed, on each of a few threads.
  void expect_within_budget() const {
    const PagerStats stats = pager->stats();
    EXPECT_LE(stats.peak_used_bytes, stats.budget_bytes + 3 * kFrameSize);
    EXPECT_EQ(stats.overdrafts, 0U);
  }

  ScratchDir dir;
  FakeClock fake_clock;
  std::unique_ptr<Pager> pager;

 private:
  std::jthread auditor_;
};

inline std::string path_name(const testing::TestParamInfo<Path>& test) {
  if (test.param == Path::kMove || test.param == Path::kCopy)
    return test.param == Path::kMove ? "move" : "copy";
  return test.param == Path::kSignal ? "signal" : "signal_copy";
}

#define MEMX_ON_ALL_PATHS(suite)                                                                 \
  INSTANTIATE_TEST_SUITE_P(                                                                      \
      Paths, suite, testing::Values(Path::kMove, Path::kCopy, Path::kSignal, Path::kSignalCopy), \
      path_name)

/// A generated model of about 66 MiB as a safetensors file and a capsule, made once.
struct SampleModel {
  static const SampleModel& get() {
    static const SampleModel model;
    return model;
  }

  SampleModel() {
    const std::vector<GeneratedTensor> generated = transformer_tensors(8);
    write_generated_model(source, generated);
    must(build_capsule(source, capsule));
    for (size_t i = 0; i < generated.size(); ++i) {
      contents[generated[i].name] = bf16_weights(generated[i].size, i);
    }
  }

  ScratchDir dir;
  std::string source = dir / "model.safetensors";
  std::string capsule = dir / "model.memx";
  std::map<std::string, std::vector<std::byte>> contents;
};

struct OpenModel {
  OpenModel(Pager& pager, const std::string& path, bool writable = false) {
    std::unique_ptr<Image> image = must(open_image(path));
    tensors = image->tensors();
    pages = {0, image->page_count()};
    space = must(pager.map_image(std::move(image), writable));
  }

  bool is_right(const Tensor& tensor) const {
    const std::vector<std::byte>& expected = SampleModel::get().contents.at(tensor.name);
    return std::memcmp(space->data() + tensor.offset, expected.data(), tensor.size) == 0;
  }

  /// Reads every tensor, from the `first` and round again. Returns how many differ.
  size_t count_wrong(size_t first = 0) const {
    size_t wrong = 0;
    for (size_t i = 0; i < tensors.size(); ++i) {
      wrong += is_right(tensors[(first + i) % tensors.size()]) ? 0 : 1;
    }
    return wrong;
  }

  std::vector<Tensor> tensors;
  PageRange pages;
  std::unique_ptr<Space> space;
};

/// Waits for work on the disk, far longer than it should ever take.
template <class Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

template <class Body>
void on_threads(size_t count, Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (size_t i = 0; i < count; ++i) threads.emplace_back(body, i);
}

inline std::byte touch(const std::byte* address) {
  return *static_cast<const volatile std::byte*>(address);
}

inline bool holds_bytes(const std::byte* address, Bytes expected) {
  return std::memcmp(address, expected.data(), expected.size()) == 0;
}

}  // namespace memx::test
