// The time under each of the pager's locks for one frame. However many cores there are, frames
// cannot follow each other faster than the busiest lock allows, which gives a ceiling in GB/s.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <barrier>
#include <map>

#include "bench/files.h"
#include "bench/lock_times.h"
#include "bench/require.h"
#include "tests/support/weights.h"
#include "uffd/wiring.h"

namespace memx::bench {
namespace {

constexpr double kTargetGigabytes = 100;

template <class Part>
LockOwner owner(const char* name, const Part& part) {
  return {name, std::as_bytes(std::span(&part, 1))};
}

/// For an object whose type is hidden.
LockOwner owner_on_heap(const char* name, const void* part) {
  return {name,
          {static_cast<const std::byte*>(part), ::malloc_usable_size(const_cast<void*>(part))}};
}

/// A pager whose parts can be seen, with one space.
class Subject {
 public:
  explicit Subject(uint64_t budget)
      : parts_(required(FaultBackend::create(Settings::Faults::kAuto)), {}, MemoryProbe(),
               Clock::steady(), Numa::probe()) {
    require(parts_.governor.set_wish(budget));
    require(parts_.start_threads());
    owners_ = {owner("pager", parts_.table),         owner("pool", parts_.pool),
               owner("slots", parts_.slots),         owner("buffers", parts_.buffers),
               owner("workers", parts_.workers),     owner("gate_and_meter", parts_.disk),
               owner("decode_meter", parts_.loader), owner_on_heap("ring", &parts_.disk.engine())};
  }

  void open_model() {
    std::unique_ptr<Image> image = required(open_image(large_model().capsule));
    owners_.push_back(owner_on_heap("index", image.get()));
    const uint64_t pages = image->page_count();
    space_ = required(parts_.open_space(parts_.models, pages, std::move(image), false));
  }

  /// Its pages are mostly zeros, so that all of them fit in the pool.
  void open_heap(uint64_t size) {
    space_ = required(parts_.open_space(parts_.heaps, size / kPageSize, nullptr, true));
    space_->allocate(pages(), {Element::kBf16, Role::kKvCache});
    for (size_t at = 0; at < size; at += kPageSize) {
      std::ranges::copy(test::bf16_weights(kPageSize / 32, at), space_->data() + at);
    }
  }

  Space& space() const { return *space_; }
  PageRange pages() const { return {0, space_->size() / kPageSize}; }

  uint64_t loaded_bytes() {
    const Lock lock(parts_.table.mutex());
    return parts_.counters.evicted_bytes + parts_.budget.used(Budget::Use::kResident);
  }
  const std::vector<LockOwner>& owners() const { return owners_; }

 private:
  Pager::Wiring parts_;
  std::unique_ptr<Space> space_;
  std::vector<LockOwner> owners_;
};

/// Threads that each touch every page, so that they meet in every frame.
class Team {
 public:
  Team(const Space& space, int64_t size) : turn_(size + 1) {
    threads_.reserve(size);
    for (int64_t i = 0; i < size; ++i) threads_.emplace_back([this, &space] { work(space); });
  }
  Team(const Team&) = delete;
  ~Team() {
    stopping_ = true;
    turn_.arrive_and_wait();
  }

  void pass() {
    turn_.arrive_and_wait();
    turn_.arrive_and_wait();
  }

 private:
  void work(const Space& space) {
    for (turn_.arrive_and_wait(); !stopping_; turn_.arrive_and_wait()) {
      for (size_t at = 0; at < space.size(); at += kPageSize) {
        benchmark::DoNotOptimize(space.data()[at] == std::byte{});
      }
      turn_.arrive_and_wait();
    }
  }

  std::barrier<> turn_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Reports medians over the iterations, for each frame that `work` loads.
void measure(benchmark::State& state, Subject& subject, const std::function<void()>& work) {
  for (int i = 0; i < 2; ++i) work();
  std::map<std::string, std::vector<double>> microseconds, turns;
  while (state.KeepRunning()) {
    const uint64_t before = subject.loaded_bytes();
    start_timing_locks(subject.owners());
    work();
    const std::vector<LockTime> times = stop_timing_locks();
    const double frames = static_cast<double>(subject.loaded_bytes() - before) / kFrameSize;
    for (const LockTime& time : times) {
      microseconds[time.name].push_back(static_cast<double>(time.held.count()) / 1000 / frames);
      turns[time.name].push_back(static_cast<double>(time.turns) / frames);
    }
  }
  double busiest = 0;
  for (const auto& [name, values] : microseconds) {
    state.counters[name + "_us"] = median(values);
    busiest = std::max(busiest, median(values));
  }
  for (const char* name : {"pager", "pool"}) {
    state.counters[std::string(name) + "_turns"] = median(turns[name]);
  }
  state.counters["ceiling_GB/s"] = kFrameSize / busiest / 1000;
  state.counters["target"] = kTargetGigabytes;
  state.SetLabel("derived");
}

/// Each frame is read, decoded, mapped and evicted.
void locks_for_a_frame_from_disk(benchmark::State& state) {
  Subject subject(256 * kMiB);
  subject.open_model();
  Team team(subject.space(), state.range(0));
  measure(state, subject, [&] { team.pass(); });
}

/// Each frame is decoded, mapped and evicted, and keeps its copy in the pool.
void locks_for_a_frame_from_the_pool(benchmark::State& state) {
  Subject subject(256 * kMiB);
  subject.open_heap(768 * kMiB);
  Team team(subject.space(), state.range(0));
  measure(state, subject, [&] { team.pass(); });
}

/// Each frame is encoded, stored and evicted, and then decoded, mapped and dropped from the pool.
void locks_for_a_frame_into_the_pool_and_back(benchmark::State& state) {
  Subject subject(2 * kGiB);
  subject.open_model();
  Team team(subject.space(), state.range(0));
  measure(state, subject, [&] {
    subject.space().sleep(subject.pages(), Space::Depth::kPool);
    team.pass();
  });
}

void by_readers(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("readers")->Arg(1)->Arg(8);
  benchmark->Iterations(5)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(locks_for_a_frame_from_disk)->Apply(by_readers);
BENCHMARK(locks_for_a_frame_from_the_pool)->Apply(by_readers);
BENCHMARK(locks_for_a_frame_into_the_pool_and_back)->Apply(by_readers);

}  // namespace
}  // namespace memx::bench
