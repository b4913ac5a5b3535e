// Runs the real program, which $MEMX_CAPSULE names.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "core/sys/file.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAre;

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

std::string text_of(const std::string& path) {
  const std::vector<std::byte> bytes = read_file(path);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

class Tool : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(program, nullptr) << "set MEMX_CAPSULE to the program's absolute path";
    write_generated_model(dir / "m.safetensors", transformer_tensors(1));
  }

  pid_t start(std::vector<const char*> arguments, rlim_t file_size_limit = 0) {
    arguments.insert(arguments.begin(), program);
    arguments.push_back(nullptr);
    const pid_t child = fork();
    if (child < 0) throw std::runtime_error("cannot fork");
    if (child > 0) return child;
    const rlimit limit{file_size_limit, file_size_limit};
    if (dup2(creat((logs / "out").c_str(), 0600), STDOUT_FILENO) >= 0 &&
        dup2(creat((logs / "err").c_str(), 0600), STDERR_FILENO) >= 0 &&
        chdir(dir.path().c_str()) == 0 &&
        (file_size_limit == 0 || setrlimit(RLIMIT_FSIZE, &limit) == 0)) {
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

  Outcome run(std::vector<const char*> arguments) { return finish(start(std::move(arguments))); }

  void build() { ASSERT_THAT(run({"build", "m.safetensors", "-o", "m.memx"}), exits(0, "ratio")); }

  void write_model(const std::string& name, const std::string& header, Bytes data, size_t size) {
    const uint64_t length = header.size();
    write_file(dir / name,
               std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
                   std::string(reinterpret_cast<const char*>(data.data()), data.size()));
    fs::resize_file(dir / name, sizeof length + length + size);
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
      for (int fd = 3; fd < 32; ++fd) {
        std::error_code error;
        const fs::path link = fmt::format("/proc/{}/fd/{}", child, fd);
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

TEST_F(Tool, BuildsVerifiesDescribesAndExtracts) {
  build();
  EXPECT_THAT(run({"verify", "m.memx"}), exits(0, "m.memx: ok"));
  const Outcome info = run({"info", "m.memx"});
  EXPECT_THAT(info, exits(0, "source   m.safetensors"));
  EXPECT_THAT(info.out, HasSubstr("tensors  9\n"));
  EXPECT_THAT(info.out, testing::ContainsRegex("BF16 +.640. +model.layers.0.input_layernorm"));
  EXPECT_THAT(run({"extract", "m.memx", "-o", "out"}), exits(0, "out/m.safetensors"));
  EXPECT_TRUE(read_file(dir / "out/m.safetensors") == read_file(dir / "m.safetensors"));
}

TEST_F(Tool, OverwritesOnlyWithForce) {
  const std::vector<std::byte> source = read_file(dir / "m.safetensors");
  write_file(dir / "m.memx", "old");
  EXPECT_THAT(run({"build", "m.safetensors", "-o", "m.memx"}), exits(1, "--force"));
  EXPECT_EQ(text_of(dir / "m.memx"), "old");
  EXPECT_THAT(run({"build", "m.safetensors", "-o", "m.memx", "--force"}), exits(0, "m.memx"));

  write_file(dir / "m.safetensors", "old");
  EXPECT_THAT(run({"extract", "m.memx", "-o", "."}), exits(1, "--force"));
  EXPECT_EQ(text_of(dir / "m.safetensors"), "old");
  EXPECT_THAT(run({"extract", "m.memx", "-o", ".", "--force"}), exits(0, "m.safetensors"));
  EXPECT_TRUE(read_file(dir / "m.safetensors") == source);
  EXPECT_THAT(names(), UnorderedElementsAre("m.safetensors", "m.memx"));
}

TEST_F(Tool, TellsUsageErrorsFromFailures) {
  EXPECT_THAT(run({"--version"}), exits(0, "memx-capsule " MEMX_VERSION));
  EXPECT_THAT(run({"--help"}), exits(0, "extract"));
  EXPECT_THAT(run({"build", "--help"}), exits(0, "--force"));
  EXPECT_THAT(run({}), exits(2, "Usage"));
  EXPECT_THAT(run({"pack"}), exits(2, "pack"));
  EXPECT_THAT(run({"build", "m.safetensors"}), exits(2, "--output"));
  EXPECT_THAT(run({"verify", "absent"}), exits(1, "absent: cannot open"));
  EXPECT_THAT(run({"info", "m.safetensors"}), exits(1, "m.safetensors: not a capsule"));
}

TEST_F(Tool, VerifyFailsOnAFlippedBit) {
  build();
  std::vector<std::byte> bytes = read_file(dir / "m.memx");
  bytes[bytes.size() / 2] ^= std::byte{4};
  write_file(dir / "m.memx", bytes);
  EXPECT_THAT(run({"verify", "m.memx"}), exits(1, "m.memx: "));
}

TEST_F(Tool, EscapesNamesFromFiles) {
  write_model("\x1b[1m", R"({"\u001b[2J\n":{"dtype":"\u009b","shape":[],"data_offsets":[0,1]}})",
              {}, 1);
  ASSERT_THAT(run({"build", "\x1b[1m", "-o", "m.memx"}), exits(0, ""));
  const Outcome info = run({"info", "m.memx"});
  EXPECT_THAT(info, exits(0, R"(\x1b[2J\x0a)"));
  EXPECT_THAT(info.out, Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("\x9b"))));
  EXPECT_THAT(run({"extract", "m.memx", "-o", "."}), exits(1, R"(\x1b[1m: already exists)"));
}

TEST_F(Tool, AFailedWriteLeavesTheOldOutput) {
  build();
  write_file(dir / "old", "old");
  EXPECT_THAT(finish(start({"build", "m.safetensors", "-o", "old", "--force"}, 3 * kMiB)),
              exits(1, "old: cannot write"));
  EXPECT_EQ(text_of(dir / "old"), "old");
  write_file(dir / "m.safetensors", "old");
  EXPECT_THAT(finish(start({"extract", "m.memx", "-o", ".", "--force"}, 3 * kMiB)),
              exits(1, "m.safetensors: cannot write"));
  EXPECT_EQ(text_of(dir / "m.safetensors"), "old");
  EXPECT_THAT(names(), UnorderedElementsAre("m.safetensors", "m.memx", "old"));
}

TEST_F(Tool, AKilledBuildLeavesTheOldOutputAndNothingElse) {
  write_sparse_model("huge", 256 * kGiB);
  write_file(dir / "old", "old");
  const pid_t child = start({"build", "huge", "-o", "old", "--force"});
  EXPECT_TRUE(wait_for_output(child, "huge"));
  kill(child, SIGKILL);
  EXPECT_EQ(finish(child).code, -SIGKILL);
  EXPECT_EQ(text_of(dir / "old"), "old");
  if (!sys::Descriptor(open(dir.path().c_str(), O_TMPFILE | O_RDWR, 0600)).valid()) {
    GTEST_SKIP() << "without O_TMPFILE a kill leaves hidden files";
  }
  EXPECT_THAT(names(), UnorderedElementsAre("m.safetensors", "huge", "old"));
}

TEST_F(Tool, BuildsAModelLargerThanItsMemory) {
  write_sparse_model("large", 512 * kMiB);
  const Outcome outcome = run({"build", "large", "-o", "m.memx"});
  EXPECT_THAT(outcome, exits(0, "m.memx"));
  EXPECT_LT(outcome.peak_memory, 256 * kMiB);
}

TEST_F(Tool, LeavesTheCapsuleOutOfThePageCache) {
  build();
  const sys::File file = must(sys::File::open(dir / "m.memx", sys::File::Caching::kBuffered));
  const auto cached_share = [&, size = must(file.size())] {
    void* const view = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.fd(), 0);
    std::vector<unsigned char> cached(divide_up(size, getpagesize()));
    EXPECT_EQ(mincore(view, size, cached.data()), 0);
    munmap(view, size);
    return std::ranges::count(cached, 1) * 100 / cached.size();
  };
  const size_t percent = cached_share();
  fsync(file.fd());
  file.drop_cache(0, 0);
  if (cached_share() > 10) GTEST_SKIP() << "this file system keeps files in memory";
  EXPECT_LE(percent, 10U);
}

}  // namespace
}  // namespace memx::test
