// Runs the real program, which $MEMX_GPU_CHECK names, on the fake driver.
#include <sys/wait.h>

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class GpuCheck : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(std::getenv("MEMX_GPU_CHECK"), nullptr) << "set it to the program's absolute path";
  }

  /// Returns the exit code. The library with the kernel brings the fake driver with it.
  int run(const std::string& arguments, const std::string& environment = "") {
    const std::string command = fmt::format(
        R"(cd '{}' && ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD="$MEMX_TEST_FAKE_KERNEL" )"
        R"(MEMX_BUDGET=96MiB {} "$MEMX_GPU_CHECK" {} >'{}' 2>&1)",
        dir.path(), environment, arguments, logs / "output");
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    const std::vector<std::byte> bytes = read_file(logs / "output");
    output.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  bool has_kernel() const { return output.find("on the CPU") == std::string::npos; }

  ScratchDir dir;
  ScratchDir logs;
  std::string output;
};

TEST_F(GpuCheck, ChecksAGeneratedModelUnderEvictionAndLeavesNoFile) {
  const int code = run("--size 24MiB --dir . --bytes-only");
  EXPECT_EQ(code, has_kernel() ? 0 : 1) << output;
  for (const char* way : {"pinned pool", "from the file", "CPU decode"}) {
    EXPECT_THAT(output, ContainsRegex(fmt::format(
                            "{} +right in [^\n]*; [1-9][0-9]* pages evicted, [1-9]", way)));
  }
  EXPECT_THAT(output, AllOf(HasSubstr("at the same addresses"), Not(HasSubstr("GB/s"))));
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST_F(GpuCheck, JudgesEachFigureOfAGivenModel) {
  std::vector<GeneratedTensor> tensors;
  tensors.reserve(8);
  for (size_t i = 0; i < 8; ++i) tensors.push_back({fmt::format("layers.{}.w", i), 100'000});
  write_generated_model(dir / "m.safetensors", tensors);
  // The fake's times mean nothing, so either verdict will do.
  const int code = run("m.safetensors");
  if (!has_kernel()) GTEST_SKIP() << "this build had no nvcc";
  EXPECT_EQ(code, output.find("MISSED") == std::string::npos ? 0 : 3) << output;
  for (const char* figure : {"from the pinned pool", "decode kernel", "a pass that fits"}) {
    EXPECT_THAT(output, ContainsRegex(fmt::format("{} [^\n]*: (met|MISSED)\n", figure)));
  }
  EXPECT_THAT(output, ContainsRegex("on the bus +1.4"));
}

TEST_F(GpuCheck, FailsWithoutTheKernelThoughEveryByteIsRight) {
  EXPECT_EQ(run("--size 2MiB --dir . --bytes-only", "FAKE_KERNEL_IS_REFUSED=1"), 1);
  EXPECT_THAT(output, AllOf(HasSubstr("at the same addresses"), HasSubstr("GPU cannot decode")));
}

TEST_F(GpuCheck, NamesAWrongByte) {
  const int code = run("--size 2MiB --dir . --bytes-only", "FAKE_KERNEL_IS_WRONG=1");
  if (!has_kernel()) GTEST_SKIP() << "this build had no nvcc";
  EXPECT_EQ(code, 1);
  EXPECT_THAT(output, HasSubstr("byte 32767 of layers.0.w0 is "));
}

TEST_F(GpuCheck, ExplainsWhatItCannotDo) {
  EXPECT_EQ(run("--device 9"), 1);
  EXPECT_THAT(output, HasSubstr("there is no GPU 9"));
  EXPECT_EQ(run("missing.memx"), 1);
  EXPECT_THAT(output, HasSubstr("missing.memx"));
  EXPECT_EQ(run("--dir nowhere"), 1);
  EXPECT_THAT(output, HasSubstr("nowhere"));
  EXPECT_EQ(run("--size much"), 2);
  EXPECT_EQ(run("--size 1GiB model"), 2);
}

}  // namespace
}  // namespace memx::test
