// Runs the real memx-capsule, which $MEMX_CAPSULE names.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {

namespace fs = std::filesystem;

struct Outcome {
  /// The exit code, or minus the signal.
  int code;
  std::string out;
  std::string err;
  size_t peak_memory;
};

MATCHER_P2(exits, code, words, "") {
  *result_listener << "code " << arg.code << ": " << arg.out << arg.err;
  return arg.code == code && (code == 0 ? arg.out : arg.err).find(words) != std::string::npos;
}

inline std::string text_of(const std::string& path) {
  const std::vector<std::byte> bytes = read_file(path);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Tool : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(program, nullptr) << "set MEMX_CAPSULE to the program's absolute path";
    write_generated_model(dir / "m.safetensors", transformer_tensors(1));
  }

  /// `prepare` runs in the child, just before the program does.
  pid_t start(std::vector<const char*> arguments, const std::function<void()>& prepare = [] {}) {
    arguments.insert(arguments.begin(), program);
    arguments.push_back(nullptr);
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error("cannot fork");
    if (child > 0) return child;
    if (dup2(creat((logs / "out").c_str(), 0600), STDOUT_FILENO) >= 0 &&
        dup2(creat((logs / "err").c_str(), 0600), STDERR_FILENO) >= 0 &&
        chdir(dir.path().c_str()) == 0) {
      prepare();
      execv(program, const_cast<char* const*>(arguments.data()));
    }
    _exit(127);
  }

  Outcome finish(pid_t child) {
    int status = 0;
    rusage usage{};
    EXPECT_EQ(wait4(child, &status, 0, &usage), child);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), text_of(logs / "out"),
            text_of(logs / "err"), usage.ru_maxrss * kKiB};
  }

  Outcome run(std::vector<const char*> arguments, const std::function<void()>& prepare = [] {}) {
    return finish(start(std::move(arguments), prepare));
  }

  /// The one object that a successful run with --json prints.
  nlohmann::json json_of(
      std::vector<const char*> arguments, const std::function<void()>& prepare = [] {}) {
    arguments.push_back("--json");
    const Outcome outcome = run(std::move(arguments), prepare);
    EXPECT_THAT(outcome, exits(0, R"({"ok":true)"));
    return nlohmann::json::parse(outcome.out);
  }

  static std::function<void()> limit(int resource, rlim_t most) {
    return [=] {
      const rlimit both{most, most};
      if (setrlimit(resource, &both) != 0) _exit(127);
    };
  }

  void build() { ASSERT_THAT(run({"build", "m.safetensors", "-o", "m.memx"}), exits(0, "ratio")); }

  void write_model(const std::string& name, const std::string& header, Bytes data, size_t size) {
    const uint64_t length = header.size();
    write_file(dir / name,
               std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
                   std::string(reinterpret_cast<const char*>(data.data()), data.size()));
    fs::resize_file(dir / name, sizeof length + length + size);
  }

  /// Tensors t0, t1 and so on, of a dtype with two bytes.
  void write_tensors(const std::string& name, const char* dtype,
                     const std::vector<std::vector<std::byte>>& tensors) {
    nlohmann::json header;
    std::vector<std::byte> data;
    for (const std::vector<std::byte>& tensor : tensors) {
      const std::string key = fmt::format("t{}", header.size());
      header[key] = {{"dtype", dtype},
                     {"shape", {tensor.size() / 2}},
                     {"data_offsets", {data.size(), data.size() + tensor.size()}}};
      data.insert(data.end(), tensor.begin(), tensor.end());
    }
    write_model(name, header.dump(), data, data.size());
  }

  /// One tensor that starts with 4 MiB of noise and goes on as a hole.
  void write_sparse_model(const std::string& name, size_t size) {
    write_model(
        name, fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", size),
        random_bytes(4 * kMiB, 1), size);
  }

  /// Waits until the child has written to a file in `dir`, named or not.
  bool wait_for_output(pid_t child, const std::string& source) {
    for (int attempt = 0; attempt < 60'000; ++attempt) {
      std::error_code error;
      for (fs::directory_iterator open(fmt::format("/proc/{}/fd", child), error), end; open != end;
           open.increment(error)) {
        const fs::path& link = open->path();
        const fs::path target = fs::read_symlink(link, error);
        if (target.parent_path() != fs::canonical(dir.path()) || target.filename() == source)
          continue;
        if (fs::file_size(link, error) > 0 && !error) return true;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return false;
  }

  std::vector<std::string> names() const {
    std::vector<std::string> result;
    for (const auto& entry : fs::directory_iterator(dir.path())) {
      result.push_back(entry.path().filename());
    }
    return result;
  }

  const char* const program = std::getenv("MEMX_CAPSULE");
  ScratchDir dir;
  ScratchDir logs;
};

}  // namespace memx::test
