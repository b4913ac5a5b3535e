// What the guard costs a write from ordinary memory, and how fast it writes a model.
#include <dlfcn.h>
#include <fcntl.h>
#include <memx.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <vector>

#include "bench/compare.h"
#include "bench/files.h"
#include "bench/require.h"
#include "core/units.h"

namespace memx::bench {
namespace {

/// A child process that runs `prepare()` and then, each time that it is asked, the work that this
/// returns. The guard is for good and the settings are the process's, so each side needs its own.
class Subject {
 public:
  explicit Subject(const std::function<std::function<void(char)>()>& prepare) {
    if (::pipe(orders_) != 0 || ::pipe(answers_) != 0) require(system_failure(errno, "pipe"));
    child_ = ::fork();
    if (child_ != 0) return;
    const std::function<void(char)> work = prepare();
    for (char order = 0; ::read(orders_[0], &order, 1) == 1 && order != kStop;) {
      work(order);
      if (::write(answers_[1], &order, 1) != 1) break;
    }
    ::_exit(0);
  }
  Subject(const Subject&) = delete;
  ~Subject() {
    if (::write(orders_[1], &kStop, 1) == 1) ::waitpid(child_, nullptr, 0);
    for (const int fd : {orders_[0], orders_[1], answers_[0], answers_[1]}) ::close(fd);
  }

  void run(char order) const {
    if (::write(orders_[1], &order, 1) != 1 || ::read(answers_[0], &order, 1) != 1) {
      require(fail(EIO, "the child has gone"));
    }
  }

 private:
  static constexpr char kStop = 0;
  int orders_[2]{}, answers_[2]{};
  pid_t child_;
};

struct Weights {
  Weights(const char* faults, uint64_t budget) {
    require(memx_set("faults", faults));
    require(memx_set_budget(budget));
    require(memx_model_open(large_model().capsule.c_str(), 0, &model));
    for (size_t index = 0; index < memx_model_tensor_count(model); ++index) {
      memx_tensor_info_t info{};
      info.struct_size = sizeof info;
      require(memx_model_tensor_at(model, index, &info));
      tensors.emplace_back(static_cast<const std::byte*>(info.data), info.size);
    }
  }

  memx_model_t* model = nullptr;
  std::vector<Bytes> tensors;
};

int open_output(const std::string& path) {
  const int fd = ::open(path.c_str(), O_WRONLY | O_CREAT, 0600);
  if (fd < 0) require(system_failure(errno, path));
  return fd;
}

// Both sides run in one process, since two differ by more than the guard costs. The baseline calls
// the address that write() had before memx started.
void one_byte_write(benchmark::State& state, bool to_file) {
  constexpr size_t kCalls = 200'000;
  large_model();
  const Subject subject([&] {
    static decltype(&::write) volatile unguarded = nullptr;
    static decltype(&::write) volatile guarded = nullptr;
    unguarded = reinterpret_cast<decltype(&::write)>(::dlsym(RTLD_DEFAULT, "write"));
    const Weights weights("auto", 0);
    guarded = reinterpret_cast<decltype(&::write)>(::dlsym(RTLD_DEFAULT, "write"));
    if (guarded == unguarded) require(fail(EINVAL, "the guard is off, or memx had started before"));
    return [fd = open_output(to_file ? scratch_path("bytes") : "/dev/null")](char order) {
      const auto call = order == 'g' ? guarded : unguarded;
      ::lseek(fd, 0, SEEK_SET);
      for (size_t i = 0; i < kCalls; ++i) call(fd, &order, 1);
    };
  });
  compare(state, {kCalls, [&] { subject.run('g'); }, [&] { subject.run('u'); }, 0.98});
}

void write_a_cold_model(benchmark::State& state, const char* faults) {
  const uint64_t size = std::filesystem::file_size(large_model().source);
  const Subject subject([&] {
    return [weights = Weights(faults, size / 8), fd = open_output(scratch_path("written")),
            buffer = std::vector<std::byte>(kFrameSize)](char order) mutable {
      const auto write_all = [&](Bytes bytes) {
        if (::write(fd, bytes.data(), bytes.size()) != std::ssize(bytes)) {
          require(system_failure(errno, "write"));
        }
      };
      if (order == 's') {
        ::lseek(fd, 0, SEEK_SET);
        return require(memx_model_sleep(weights.model, MEMX_SLEEP_DISK));
      }
      for (const Bytes tensor : weights.tensors) {
        if (order == 'w') write_all(tensor);
        for (size_t at = 0; order == 'c' && at < tensor.size(); at += buffer.size()) {
          const size_t piece = std::min(buffer.size(), tensor.size() - at);
          require(memx_model_copy(weights.model, &tensor[at], piece, buffer.data()));
          write_all(Bytes(buffer).first(piece));
        }
      }
    };
  });
  const auto sleep = [&] { subject.run('s'); };
  compare(state, {size, [&] { subject.run('w'); }, [&] { subject.run('c'); }, 0.8, sleep, sleep});
  std::filesystem::remove(scratch_path("written"));
  state.SetLabel("generated");
}

BENCHMARK_CAPTURE(one_byte_write, to_a_file, true)->Apply(as_comparison);
BENCHMARK_CAPTURE(one_byte_write, to_dev_null, false)->Apply(as_comparison);
BENCHMARK_CAPTURE(write_a_cold_model, by_default, "auto")->Apply(as_comparison);
BENCHMARK_CAPTURE(write_a_cold_model, with_signals, "signal")->Apply(as_comparison);

}  // namespace
}  // namespace memx::bench
