#include "tests/soak/ledger.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "core/check.h"

namespace memx::soak {
namespace {

/// Long enough for an emulated CPU on a busy machine.
constexpr std::chrono::seconds kPatience{120};

/// Without stdio, whose lock a fork may have left taken.
void say(const std::string& line) {
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
}

std::string first_line(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

void describe_tasks(pid_t process) {
  std::error_code gone;
  const std::string folder = fmt::format("/proc/{}/task", process);
  for (const auto& task : std::filesystem::directory_iterator(folder, gone)) {
    say(fmt::format("  {} {} waits in {}\n", task.path().string(), first_line(task.path() / "comm"),
                    first_line(task.path() / "wchan")));
  }
}

}  // namespace

void Pulse::begin(const char* activity) {
  process_ = ::getpid();
  since_ = Clock::now();
  activity_ = activity;
}

Ledger& Ledger::get() {
  static Ledger* const ledger = [] {
    void* shared =
        ::mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    MEMX_CHECK(shared != MAP_FAILED);
    return new (shared) Ledger();
  }();
  return *ledger;
}

void Ledger::watch_for_hangs() {
  std::thread([this] {
    while (!is_hung()) std::this_thread::sleep_for(std::chrono::seconds(1));
    // Describing allocates, and may hang too.
    ::alarm(10);
    describe_threads();
    std::abort();
  }).detach();
}

bool Ledger::is_hung() const {
  for (const auto& generation : pulses_) {
    for (const Pulse& pulse : generation) {
      if (pulse.activity_ != nullptr && Clock::now() - pulse.since_.load() > kPatience) return true;
    }
  }
  return false;
}

void Ledger::describe_threads() const {
  say("soak: HANG\n");
  for (size_t generation = 0; generation < kGenerations; ++generation) {
    pid_t process = 0;
    for (const Pulse& pulse : pulses_[generation]) {
      const char* activity = pulse.activity_;
      if (activity == nullptr) continue;
      process = pulse.process_;
      const std::chrono::duration<double> spent = Clock::now() - pulse.since_.load();
      say(fmt::format("generation {}: \"{}\" for {:.0f} s\n", generation, activity, spent.count()));
    }
    if (process != 0) describe_tasks(process);
  }
}

void Ledger::report_mismatch(std::string_view message) {
  ++mismatches;
  say(fmt::format("soak: MISMATCH in process {}: {}\n", ::getpid(), message));
}

void Ledger::report_error(std::string_view message) {
  ++errors;
  say(fmt::format("soak: ERROR in process {}: {}\n", ::getpid(), message));
}

}  // namespace memx::soak
