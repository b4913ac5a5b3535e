// What it costs a process to publish its figures, and to be watched by memx-top.
#include <fcntl.h>
#include <memx_runtime.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>

#include "bench/compare.h"
#include "bench/files.h"
#include "bench/require.h"
#include "bench/support/read_bytes.h"
#include "core/text.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::bench {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using OpenModel = std::unique_ptr<memx_model_t, void (*)(memx_model_t*)>;

OpenModel open_model(const std::string& path) {
  memx_model_t* model = nullptr;
  require(memx_model_open(path.c_str(), 0, &model));
  return {model, memx_model_close};
}

Bytes tensor_at(const OpenModel& model, size_t index) {
  memx_tensor_info_t info{};
  info.struct_size = sizeof info;
  require(memx_model_tensor_at(model.get(), index, &info));
  return {static_cast<const std::byte*>(info.data), info.size};
}

/// Returns the bytes read.
uint64_t pass_over(const OpenModel& model) {
  uint64_t size = 0;
  for (size_t index = 0; index < memx_model_tensor_count(model.get()); ++index) {
    const Bytes tensor = tensor_at(model, index);
    benchmark::DoNotOptimize(read_every_byte(tensor));
    size += tensor.size();
  }
  return size;
}

/// The processor time of the publisher's thread, as the scheduler counts it.
std::chrono::nanoseconds publisher_time() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (required(text::read_if_present(task.path() / "comm")) != "memx-publisher\n") continue;
    const std::string figures = required(text::read(task.path() / "schedstat"));
    return std::chrono::nanoseconds(text::number(text::split(figures, " ").at(0)).value());
  }
  require(fail(ESRCH, "the process is not publishing"));
  return {};
}

/// Repeats `work` for three seconds, after `warm_up`.
void measure_publisher(benchmark::State& state, const std::function<void()>& work,
                       Clock::duration warm_up = 1s) {
  const auto work_for = [&](Clock::duration time) {
    for (const Clock::time_point end = Clock::now() + time; Clock::now() < end;) work();
  };
  work_for(warm_up);
  const Clock::time_point start = Clock::now();
  const std::chrono::duration<double> before = publisher_time();
  while (state.KeepRunning()) work_for(3s);
  state.counters["percent_of_core"] = 100 * (publisher_time() - before) / (Clock::now() - start);
  state.counters["target"] = 1;
}

void publishing_idle(benchmark::State& state) {
  const OpenModel model = open_model(large_model().capsule);
  measure_publisher(state, [] { std::this_thread::sleep_for(100ms); }, 2s);
}

void publishing_while_paging(benchmark::State& state) {
  const OpenModel model = open_model(large_model().capsule);
  require(memx_set_budget(384 * kMiB));
  measure_publisher(state, [&] { pass_over(model); });
}

void publishing_500_gb(benchmark::State& state) {
  constexpr uint64_t kSize = 500'000'000'000;
  const std::string path = scratch_path("sparse.safetensors");
  const std::string header =
      fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", kSize);
  const uint64_t length = header.size();
  test::write_file(path,
                   std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
  std::filesystem::resize_file(path, sizeof length + length + kSize);

  require(memx_set_budget(256 * kMiB));
  const OpenModel model = open_model(path);
  const Bytes tensor = tensor_at(model, 0);
  uint64_t offset = 0;
  measure_publisher(state, [&] {
    offset = (offset + 997 * kFrameSize) % (kSize - kFrameSize);
    benchmark::DoNotOptimize(read_every_byte(tensor.subspan(offset, kPageSize)));
  });
  std::filesystem::remove(path);
}

// The dearest to survey: each allocation is listed, and each stored page is looked up.
void publishing_50000_allocations(benchmark::State& state) {
  require(memx_set_budget(kGiB));
  const std::vector<std::byte> weights = test::bf16_weights(kPageSize, 0);
  std::vector<void*> allocations(50'000);
  const auto renew = [&](void*& memory) {
    memx_runtime_free(memory);
    memory = memx_runtime_malloc(kPageSize);
    if (memory == nullptr) require(ENOMEM);
    std::memcpy(memory, weights.data(), weights.size());
  };
  for (void*& memory : allocations) renew(memory);
  size_t next = 0;
  measure_publisher(state, [&] { renew(allocations[next++ % allocations.size()]); });
  memx_runtime_shutdown();
}

/// memx-top at its usual pace, on a terminal whose output is thrown away.
class Watcher {
 public:
  Watcher() {
    if (terminal_ < 0 || ::unlockpt(terminal_) != 0) require(system_failure(errno, "open a pty"));
    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, ::ptsname(terminal_), O_RDWR, 0);
    ::posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO);
    std::string name = "memx-top", kind = "TERM=xterm", locale = "LC_ALL=C.UTF-8";
    char* const arguments[] = {name.data(), nullptr};
    char* const environment[] = {kind.data(), locale.data(), nullptr};
    const int error = ::posix_spawn(&pid_, MEMX_TOP, &files, nullptr, arguments, environment);
    ::posix_spawn_file_actions_destroy(&files);
    if (error != 0) require(system_failure(error, "start " MEMX_TOP));
  }
  Watcher(const Watcher&) = delete;
  ~Watcher() {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
    ::close(terminal_);
  }

  void let_run(bool running) {
    for (char output[4096]; ::read(terminal_, output, sizeof output) > 0;) {
    }
    if (::waitpid(pid_, nullptr, WNOHANG) != 0) require(fail(ECHILD, "memx-top has ended"));
    ::kill(pid_, running ? SIGCONT : SIGSTOP);
  }

  std::chrono::nanoseconds time_used() const {
    const std::string figures = required(text::read(fmt::format("/proc/{}/schedstat", pid_)));
    return std::chrono::nanoseconds(text::number(text::split(figures, " ").at(0)).value());
  }

 private:
  const int terminal_ = ::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  pid_t pid_ = 0;
};

void watched_against_unwatched(benchmark::State& state) {
  constexpr int kPasses = 12;
  const OpenModel model = open_model(large_model().capsule);
  const uint64_t size = pass_over(model);
  require(memx_set_budget(size / 10 * 8));
  const auto passes = [&] {
    for (int pass = 0; pass < kPasses; ++pass) pass_over(model);
  };
  Watcher watcher;
  passes();
  const Clock::time_point start = Clock::now();
  const std::chrono::duration<double> before = watcher.time_used();
  compare(state, {kPasses * size, passes, passes, 0.99, [&] { watcher.let_run(true); },
                  [&] { watcher.let_run(false); }});
  // Samples that fall due while it is stopped are taken when it goes on.
  state.counters["top_percent_of_core"] =
      100 * (watcher.time_used() - before) / (Clock::now() - start);
}

void once(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(publishing_idle)->Apply(once);
BENCHMARK(publishing_while_paging)->Apply(once);
BENCHMARK(publishing_500_gb)->Apply(once);
BENCHMARK(publishing_50000_allocations)->Apply(once);
BENCHMARK(watched_against_unwatched)->Apply(as_comparison);

}  // namespace
}  // namespace memx::bench
