#include "tests/soak/neighbours.h"

#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "tests/soak/block.h"
#include "tests/soak/ledger.h"

namespace memx::soak {
namespace {

template <class Body>
pid_t start(Body body) {
  const pid_t child = ::fork();
  if (child < 0) throw std::runtime_error("cannot fork a neighbour");
  if (child != 0) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    Ledger::get().report_error(fmt::format("a neighbour: {}", error.what()));
  }
  ::_exit(0);
}

void use_model(const std::string& path, Bytes weights, Random random) {
  memx_model_t* model = nullptr;
  void* data = nullptr;
  size_t size = 0;
  require(memx_set_budget((16 + random() % 64) * kMiB), "the budget");
  require(memx_model_open(path.c_str(), MEMX_MODEL_WRITABLE, &model), "model_open");
  require(memx_model_data(model, "weights", &data, &size), "model_data");
  std::vector<std::byte> copy(size);
  for (uint64_t steps = 1 + random() % 4; steps > 0; --steps) {
    const bool as_matrix = random() % 2 == 0;
    if (as_matrix) require(memx_copy_matrix(data, size, copy.data()), "copy_matrix");
    if (std::memcmp(as_matrix ? copy.data() : data, weights.data(), size) != 0) {
      throw std::runtime_error(fmt::format("{} has wrong bytes", path));
    }
    if (random() % 3 == 0) require(memx_model_sleep(model, random() % 2), "model_sleep");
  }
  // No other process may see this.
  std::memset(data, 0, std::min(size, 4 * kMiB));
  if (random() % 2 == 0) memx_model_close(model);
}

void supervise(const std::vector<std::string>& models, Bytes weights, Random random) {
  const auto pause = [&] {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 200'000));
  };
  for (;; pause()) {
    const std::string& path = models[random() % models.size()];
    const uint64_t seed = random();
    const pid_t neighbour = start([&] { use_model(path, weights, Random(seed)); });
    for (const int signal : {SIGSTOP, random() % 3 == 0 ? SIGCONT : SIGKILL}) {
      pause();
      ::kill(neighbour, signal);
    }
    int status = 0;
    ::waitpid(neighbour, &status, 0);
    if (status != 0 && status != SIGKILL) {
      throw std::runtime_error(fmt::format("its wait status is {:#x}", status));
    }
  }
}

}  // namespace

Neighbours::Neighbours(const std::vector<std::string>& models, Bytes weights, uint64_t seed)
    : supervisor_(start([&] { supervise(models, weights, Random(seed)); })) {}

Neighbours::~Neighbours() {
  ::kill(supervisor_, SIGKILL);
  ::waitpid(supervisor_, nullptr, 0);
}

}  // namespace memx::soak
