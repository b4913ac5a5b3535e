#include "tests/soak/child.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/soak/worker.h"

namespace memx::soak {
namespace {

void live_as_child(World& world, Pulse& pulse, Random random) {
  // The watchdog ends only the first process.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  pulse.begin("start after a fork");
  ++Ledger::get().processes.at(++world.generation);
  world.has_child = false;
  if (random() % 2 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(random() % 100));
  for (const auto& block : world.blocks) block->settle_after_fork();
  // Most children only take a look, so that there is time for many forks.
  if (random() % 4 != 0) {
    const Block& block = *world.blocks[random() % world.blocks.size()];
    return block.compare_whole("a look after a fork");
  }
  world.compare_all(pulse, "verify after a fork");

  std::atomic<int64_t> steps = static_cast<int64_t>(random() % 200);
  const uint64_t seed = random();
  std::jthread workers([&] { run_workers(world, 2, seed, [&] { return steps-- > 0; }); });
  if (random() % 3 == 0) run_child(world, pulse, random());
  pulse.rest();
  workers.join();
  world.compare_all(pulse, "verify before a child's end");
}

}  // namespace

bool run_child(World& world, Pulse& callers_pulse, uint64_t seed) {
  if (world.generation + 1 == kGenerations || world.has_child.exchange(true)) return false;
  Pulse& pulse = Ledger::get().pulse(world.generation + 1, kWorkers);
  // Begun here, since the child can hang before fork() returns.
  pulse.begin("fork");
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      live_as_child(world, pulse, Random(seed));
    } catch (const std::exception& error) {
      Ledger::get().report_error(error.what());
    }
    ::_exit(0);
  }
  callers_pulse.rest();
  int status = 0;
  const bool ended = child > 0 && ::waitpid(child, &status, 0) == child;
  pulse.rest();
  world.has_child = false;
  require_system(ended, "fork");
  if (status != 0) throw std::runtime_error(fmt::format("a child's wait status is {:#x}", status));
  return true;
}

}  // namespace memx::soak
