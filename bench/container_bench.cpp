// What a container's fallbacks and a forked child cost, as two pagers that take turns.
#include <sys/wait.h>

#include <csignal>

#include "bench/compare.h"
#include "bench/files.h"
#include "bench/require.h"
#include "bench/support/read_bytes.h"
#include "uffd/pager.h"

namespace memx::bench {
namespace {

struct PagedModel {
  PagedModel(Settings settings, uint64_t permille, bool writable) {
    std::unique_ptr<Image> image = required(open_image(large_model().capsule));
    size = image->page_count() * kPageSize;
    settings.budget = size * permille / 1000;
    // Or each would find the frames that it lacks in the other's memory.
    settings.share = false;
    pager = required(Pager::create(settings));
    space = required(pager->map_image(std::move(image), writable));
    sum = read_every_byte({space->data(), size});
    for (int i = 0; i < 3; ++i) pass(sum);
  }

  void pass(uint64_t expected) const {
    if (read_every_byte({space->data(), size}) != expected)
      require(fail(EIO, "a pass read wrong bytes"));
  }

  uint64_t size;
  uint64_t sum;
  std::unique_ptr<Pager> pager;
  std::unique_ptr<Space> space;
};

void compare_models(benchmark::State& state, const PagedModel& subject, const PagedModel& baseline,
                    double target) {
  compare(state, {subject.size, [&] { subject.pass(baseline.sum); },
                  [&] { baseline.pass(baseline.sum); }, target});
  const auto paths = [](const PagerStats& stats) {
    return fmt::format("{} and {}", stats.fault_backend, stats.io_engine);
  };
  state.SetLabel(fmt::format("generated; {} against {}", paths(subject.pager->stats()),
                             paths(baseline.pager->stats())));
}

void in_container(benchmark::State& state, Settings::Faults faults, uint64_t permille,
                  double target) {
  Settings fallbacks;
  fallbacks.faults = faults;
  fallbacks.io = Settings::Io::kPread;
  compare_models(state, {fallbacks, permille, false}, {{}, permille, false}, target);
}

void beside_a_forked_child(benchmark::State& state, bool writable) {
  const PagedModel parent({}, 800, writable);
  parent.pager->before_fork();
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::pause());
  parent.pager->after_fork_in_parent();
  if (child < 0) require(system_failure(errno, "fork"));
  compare_models(state, parent, {{}, 800, writable}, 0);
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
}

using enum Settings::Faults;
BENCHMARK_CAPTURE(in_container, budget_80_percent, kSignal, 800, 0.7)->Apply(as_comparison);
BENCHMARK_CAPTURE(in_container, an_eighth, kSignal, 125, 0.7)->Apply(as_comparison);
BENCHMARK_CAPTURE(in_container, without_moves_80_percent, kSignalCopy, 800, 0)
    ->Apply(as_comparison);
BENCHMARK_CAPTURE(in_container, without_moves_an_eighth, kSignalCopy, 125, 0)->Apply(as_comparison);
BENCHMARK_CAPTURE(beside_a_forked_child, read_only, false)->Apply(as_comparison);
BENCHMARK_CAPTURE(beside_a_forked_child, writable, true)->Apply(as_comparison);

}  // namespace
}  // namespace memx::bench
