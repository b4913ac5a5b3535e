// What `meson install` gives a user, and the programs that stand on the shared library.
#include <sys/wait.h>

#include <regex>
#include <set>

#include "core/text.h"
#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

/// Installs once, under a scratch folder, and runs shell commands there.
class Installed : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { root = std::make_unique<ScratchDir>(); }
  static void TearDownTestSuite() { root.reset(); }
  void SetUp() override {
    run(R"([ -d "$lib" ] || meson install -C "$MEMX_TEST_BUILD" --no-rebuild --destdir "$PWD")");
  }

  /// Standard output and standard error together.
  static std::string run(const std::string& command, int expected_code = 0) {
    const std::string script = fmt::format(R"(cd '{}' && exec >output 2>&1 || exit 99
        lib=$PWD$MEMX_TEST_LIBDIR
        export PKG_CONFIG_SYSROOT_DIR="$PWD" PKG_CONFIG_LIBDIR="$lib/pkgconfig"
        export LD_LIBRARY_PATH="$lib" PATH="$PWD$MEMX_TEST_BINDIR:$PATH"
        {})",
                                           root->path(), command);
    // NOLINTNEXTLINE(bugprone-command-processor): these are the lines that a user types.
    const int status = std::system(script.c_str());
    std::string output = must(text::read(*root / "output"));
    EXPECT_EQ(status, W_EXITCODE(expected_code, 0)) << command << "\n" << output;
    return output;
  }

  static inline std::unique_ptr<ScratchDir> root;
};

TEST_F(Installed, TheExampleBuildsWithPkgConfigAndReadsAModel) {
  EXPECT_EQ(run("pkg-config --modversion memx"), MEMX_VERSION "\n");
  run(R"($MEMX_TEST_CC $MEMX_TEST_FLAGS "$MEMX_TEST_SOURCES/../examples/read_model.c" \
         -o read_model $(pkg-config --cflags --libs memx))");
  uint64_t sum = 0;
  for (const std::byte byte : sample().large) sum += std::to_integer<uint64_t>(byte);
  EXPECT_THAT(
      run("./read_model " + sample().capsule + " 16MiB"),
      HasSubstr(fmt::format("large BF16 [{}] sum of bytes {}\n", Sample::kLargeSize / 2, sum)));
  EXPECT_THAT(run("./read_model missing", 1), HasSubstr("missing"));
}

constexpr std::string_view kCMakeProject = R"(cmake_minimum_required(VERSION 3.16)
    project(reader C)
    find_package(memx ${wanted} CONFIG REQUIRED)
    find_package(memx CONFIG REQUIRED)
    add_executable(reader $ENV{MEMX_TEST_SOURCES}/../examples/read_model.c)
    target_link_libraries(reader PRIVATE memx::memx))";

TEST_F(Installed, CMakeFindsTheMovedTreeAndChecksItsVersion) {
  write_file(*root / "CMakeLists.txt", std::string(kCMakeProject));
  const std::string configure = R"(CC=$MEMX_TEST_CC CFLAGS=$MEMX_TEST_FLAGS \
      cmake -B cmake -DCMAKE_PREFIX_PATH="$PWD$MEMX_TEST_BINDIR/.." -Dwanted=)";
  for (const char* other : {"0.999", "999"}) {
    EXPECT_THAT(run(configure + other, 1), HasSubstr("version: " MEMX_VERSION));
  }
  run(configure + "'" MEMX_VERSION ";EXACT' && cmake --build cmake");
  EXPECT_THAT(run("LD_LIBRARY_PATH= cmake/reader " + sample().capsule), HasSubstr("large BF16"));
}

TEST_F(Installed, CMakeFindsTheHeadersBesideALinkToTheLibrariesOrBesideItsTarget) {
  const ScratchDir project;
  write_file(project / "CMakeLists.txt", std::string(kCMakeProject));
  run(fmt::format(R"sh(set -e
      prefix=$(realpath "$PWD$MEMX_TEST_BINDIR/..") && libraries=$(realpath "$lib")
      inside=${{libraries#"$prefix"/}} && top=${{inside%%/*}}
      cd '{}' && mkdir merged split disk
      ln -s "$prefix/$top" merged
      cp -a "$prefix/$top" disk && cp -a "$prefix/include" split && ln -s "../disk/$top" split
      for tree in merged split; do
        CC=$MEMX_TEST_CC CFLAGS=$MEMX_TEST_FLAGS \
          cmake -B "$tree-build" -Dmemx_DIR="$PWD/$tree/$inside/cmake/memx"
        cmake --build "$tree-build"
      done)sh",
                  project.path()));
}

TEST_F(Installed, EachHeaderCompilesAloneAsCAndAsCxx) {
  run(R"sh(set -e
      for header in "$(pkg-config --variable=includedir memx | sed "s|^$PWD||; s|^|$PWD|")"/*.h; do
        printf '#include "%s"\n' "$header" "$header" >twice.c
        strict='-Wall -Wextra -Wpedantic -Werror -fsyntax-only'
        $MEMX_TEST_CC -std=c11 -Wstrict-prototypes $strict twice.c
        $MEMX_TEST_CXX -std=c++11 -x c++ $strict twice.c
      done)sh");
}

TEST_F(Installed, TheAllocatorNeedsOnlyPkgConfig) {
  write_file(*root / "allocate.cpp", std::string(R"(#include <memx/allocator.hpp>
      int main() { return memx::Allocator::managed().allocate<int>(9).size(); })"));
  run(R"($MEMX_TEST_CXX $MEMX_TEST_FLAGS -std=c++20 -Wall -Wextra -Wpedantic -Werror allocate.cpp \
         -o allocate $(pkg-config --cflags --libs memx))");
  run("./allocate", 9);
}

TEST_F(Installed, TheLibraryExportsExactlyWhatTheHeadersDeclare) {
  const auto names_in = [](const std::string& text, const char* pattern) {
    const std::regex regex(pattern);
    return std::set<std::string>(std::sregex_token_iterator(text.begin(), text.end(), regex, 1),
                                 {});
  };
  const auto declared =
      names_in(run(R"(find . -name '*.h' | sed 's/.*/#include "&"/' | $MEMX_TEST_CC -E -P -)"),
               R"(\b(?!memx_\w+_t\b)(memx_\w+) *\()");
  // Symbols of type A name versions.
  const auto exported =
      names_in(run(R"(nm -D --defined-only "$lib/libmemx_runtime.so" | grep -v @MEMX_PRIVATE)"),
               R"( [^A] ([^@\n]+))");
  EXPECT_TRUE(declared.contains("memx_model_open"));
  EXPECT_THAT(exported, ::testing::ContainerEq(declared));
}

TEST_F(Installed, TheLibraryIsVersionedAndNeverUnloaded) {
  EXPECT_THAT(run(R"(LC_ALL=C readelf -d "$lib/libmemx_runtime.so")"),
              AllOf(HasSubstr("soname: [libmemx_runtime.so.0]"), HasSubstr("NODELETE")));
}

TEST_F(Installed, ScanReportsEachPassOfEitherKindOfFile) {
  for (const std::string& path : {sample().capsule, sample().source}) {
    EXPECT_THAT(
        run("memx-capsule scan --budget 16MiB --passes 2 " + path),
        AllOf(ContainsRegex("size +32(.0)? MiB in 2 tensors"), ContainsRegex("budget +16(.0)? MiB"),
              ContainsRegex("pass 2 +[0-9.]+ GB/s, [0-9.]+ MiB from disk, [1-9]"),
              Not(HasSubstr("pass 3")), ContainsRegex("peak +[0-9.]+ MiB"),
              HasSubstr(" 0 B written")));
  }
}

TEST_F(Installed, ScanEndsCleanlyOnBadInput) {
  const std::string damaged = sample().damaged_capsule();
  EXPECT_THAT(run("memx-capsule scan " + damaged, 1),
              AllOf(HasSubstr(damaged + ": a page is damaged"), Not(HasSubstr("GB/s"))));
  EXPECT_THAT(run("memx-capsule scan --budget 1M " + sample().capsule, 1),
              AllOf(HasSubstr(sample().capsule), HasSubstr("1048576"), HasSubstr("minimum of 16")));
  EXPECT_THAT(run("memx-capsule scan missing", 1), HasSubstr("missing"));
  EXPECT_THAT(run("memx-capsule scan --passes 0 " + sample().capsule, 2), HasSubstr("--passes"));
}

TEST_F(Installed, TheDemoNoticesOneWrongBit) {
  const auto demo = [](const std::string& source) {
    return fmt::format(R"("$MEMX_TEST_BUILD/examples/demo" {} {})", source, sample().capsule);
  };
  EXPECT_THAT(run(demo(sample().source)), HasSubstr("equals the source"));
  std::vector<std::byte> changed = read_file(sample().source);
  changed.back() ^= std::byte{1};
  write_file(*root / "changed", changed);
  EXPECT_THAT(run(demo("changed"), 1), HasSubstr("small differs"));
}

}  // namespace
}  // namespace memx::test
