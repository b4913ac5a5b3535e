// Runs the real memx-scaling, which $MEMX_SCALING names.
#include <sys/wait.h>

#include "capsule/build.h"
#include "core/text.h"
#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

class Scaling : public testing::Test {
 protected:
  /// Writes m.memx, with a BF16 tensor of each shape.
  void build(const std::vector<std::vector<size_t>>& shapes) {
    std::string header;
    size_t size = 0;
    for (const std::vector<size_t>& shape : shapes) {
      const size_t start =
          std::exchange(size, size + 2 * shape[0] * (shape.size() > 1 ? shape[1] : 1));
      header += fmt::format(R"({}"t{}":{{"dtype":"BF16","shape":[{}{}],"data_offsets":[{},{}]}})",
                            header.empty() ? "{" : ",", start, shape[0],
                            shape.size() > 1 ? fmt::format(",{}", shape[1]) : "", start, size);
    }
    header += '}';
    const uint64_t length = header.size();
    const std::vector<std::byte> data = bf16_weights(size, 1);
    write_file(dir / "m.safetensors",
               std::string(reinterpret_cast<const char*>(&length), sizeof length) + header +
                   std::string(reinterpret_cast<const char*>(data.data()), size));
    ASSERT_OK(build_capsule(dir / "m.safetensors", dir / "m.memx").status());
  }

  /// Returns the exit code.
  int run(const std::string& arguments) {
    const std::string command =
        fmt::format(R"(cd '{}' && "$MEMX_SCALING" {} >output 2>&1)", dir.path(), arguments);
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    output = *text::read(dir / "output");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  ScratchDir dir;
  std::string output;
};

TEST_F(Scaling, PrintsARowForEachCaseAndThreadCount) {
  // Also a vector, rows of odd length, and fewer rows than threads.
  build({{640}, {301, 1003}, {2, 70000}, {4096, 2048}, {4096, 2048}});
  // A round must last long enough to reach the disk.
#ifdef __SANITIZE_THREAD__
  constexpr int kSeconds = 60;
#else
  constexpr int kSeconds = 8;
#endif
  ASSERT_EQ(run(fmt::format("m.memx --threads 1,3 --seconds {}", kSeconds)), 0) << output;
  EXPECT_THAT(output,
              ContainsRegex("faults: (uffd|signal)[-a-z]*; I/O: (uring|pread)\n4 matrices"));
  for (const int threads : {1, 3}) {
    const std::string figures = fmt::format(" +{}( +[0-9.e-]+){{5}} +", threads);
    EXPECT_THAT(output, ContainsRegex("multiply in pool" + figures + "0%"));
    EXPECT_THAT(output, ContainsRegex("multiply at 80%" + figures + "[0-9]+%"));
    EXPECT_THAT(output, ContainsRegex("multiply at 25%" + figures + "[1-9][0-9]*%"));
    EXPECT_THAT(output, ContainsRegex("paging at 80%" + figures + "[0-9]+%"));
    EXPECT_THAT(output, ContainsRegex("paging at 25%" + figures + "[1-9][0-9]*%"));
  }
}

TEST_F(Scaling, SaysWhyItCannotRun) {
  build({{640}});
  EXPECT_EQ(run("m.memx"), 1);
  EXPECT_THAT(output, HasSubstr("has no 2-D BF16 tensor"));
  EXPECT_EQ(run("absent.memx"), 1);
  EXPECT_THAT(output, HasSubstr("absent.memx"));
  EXPECT_EQ(run("m.memx --threads 2,0"), 2);
  EXPECT_THAT(output, HasSubstr("usage:"));
}

}  // namespace
}  // namespace memx::test
