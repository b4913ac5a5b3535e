// What build and extract leave behind when they are stopped.
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <set>

#include "capsule/capsule.h"
#include "capsule/capsule_writer.h"
#include "tests/tools/capsule_tool.h"

namespace memx::test {
namespace {

/// Contents by path. A folder has none.
using Tree = std::map<std::string, std::optional<std::string>>;

bool changes_files(uint64_t call) {
  static const std::set<uint64_t> calls = {SYS_pwrite64, SYS_fsync,    SYS_linkat,   SYS_mkdirat,
                                           SYS_unlinkat, SYS_renameat, SYS_renameat2};
  return calls.contains(call);
}

class Outputs : public Tool {
 protected:
  /// The files hold their own numbers.
  void write_capsule(const std::vector<std::string>& paths) {
    CapsuleWriter writer = must(CapsuleWriter::create(dir / "c.memx", sys::Existing::kRefuse));
    for (size_t number = 0; number < paths.size(); ++number) {
      const std::string contents = std::to_string(number);
      ASSERT_OK(writer.append_extra({Codec::kRaw, std::as_bytes(std::span(contents))}));
      writer.add_file({paths[number], {{number * kPageSize, contents.size()}}});
    }
    ASSERT_OK(writer.finish());
  }

  Tree tree() const {
    Tree found;
    for (const auto& entry : fs::recursive_directory_iterator(dir / "out")) {
      auto& contents = found[entry.path().lexically_relative(dir / "out")];
      if (!entry.is_directory()) contents = text_of(entry.path());
    }
    return found;
  }

  void restore(const Tree& files) {
    fs::remove_all(dir / "out");
    fs::create_directory(dir / "out");
    for (const auto& [path, contents] : files)
      write_file(dir / ("out/" + path), contents.value_or(""));
  }

  /// Sends `signal` as the program is about to make its `nth` call that changes a file. Gives
  /// nothing if it makes fewer. The inputs are one frame, so one thread does all the work.
  std::optional<Outcome> signal_at(const std::vector<const char*>& arguments, int signal, int nth) {
    const pid_t child = start(arguments, [=] {
      std::signal(signal, SIG_DFL);
      if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) _exit(127);
    });
    int status = 0;
    waitpid(child, &status, 0);
    traceable = WIFSTOPPED(status);
    ptrace(PTRACE_SETOPTIONS, child, nullptr, PTRACE_O_TRACESYSGOOD);
    while (WIFSTOPPED(status)) {
      __ptrace_syscall_info call{};
      ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call);
      if (call.op == PTRACE_SYSCALL_INFO_ENTRY && changes_files(call.entry.nr) && nth-- == 0) {
        kill(child, signal);
        ptrace(PTRACE_DETACH, child, nullptr, nullptr);
        return finish(child);
      }
      ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
      waitpid(child, &status, 0);
    }
    return {};
  }

  static void expect_whole_files(const Tree& found, const Tree& before, const Tree& after) {
    for (const auto& [path, contents] : before) EXPECT_TRUE(found.contains(path)) << path;
    for (const auto& file : found) {
      // Replacing a file takes a hidden name for a moment.
      const bool hidden = !before.empty() && file.first.ends_with(".partial");
      const auto matches = [&](const auto& known) {
        return known.second == file.second && (hidden || known.first == file.first);
      };
      EXPECT_TRUE(std::ranges::any_of(before, matches) || std::ranges::any_of(after, matches))
          << file.first;
    }
  }

  void stop_at_every_point(const std::vector<const char*>& arguments, const Tree& before) {
    if (!sys::Descriptor(open(dir.path().c_str(), O_TMPFILE | O_RDWR, 0600)).valid()) {
      GTEST_SKIP() << "without O_TMPFILE a kill leaves hidden files";
    }
    restore(before);
    ASSERT_THAT(run(arguments), exits(0, ""));
    const Tree after = tree();
    for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
      int stopped = 0;
      for (int nth = 0;; ++nth) {
        SCOPED_TRACE(fmt::format("signal {} at call {}", signal, nth));
        restore(before);
        const std::optional<Outcome> outcome = signal_at(arguments, signal, nth);
        if (!traceable) GTEST_SKIP() << "ptrace is refused";
        if (!outcome) break;
        EXPECT_THAT(outcome->code, testing::AnyOf(0, -signal));
        if (outcome->code != 0) ++stopped;
        if (signal == SIGKILL) {
          expect_whole_files(tree(), before, after);
        } else {
          EXPECT_TRUE(tree() == (outcome->code == 0 ? after : before));
        }
      }
      EXPECT_GE(stopped, 3);
    }
  }

  bool traceable = true;
};

TEST_F(Outputs, OfABuildThatIsStoppedAtAnyPoint) {
  write_generated_model(dir / "small", {{"w", 100 * kKiB}});
  stop_at_every_point({"build", "small", "-o", "out/c"}, {});
  stop_at_every_point({"build", "small", "-o", "out/c", "--force"}, {{"c", "old"}});
}

TEST_F(Outputs, OfAnExtractThatIsStoppedAtAnyPoint) {
  write_capsule({"a", "unet/b", "z"});
  stop_at_every_point({"extract", "c.memx", "-o", "out/new"}, {});
  stop_at_every_point({"extract", "c.memx", "-o", "out", "--force"},
                      {{"a", "old"}, {"z", "older"}});
}

TEST_F(Outputs, KeepThePermissionsOfTheFilesThatTheyReplace) {
  write_generated_model(dir / "small", {{"w", 100 * kKiB}});
  write_capsule({"link", "new/private", "private", "shared"});
  restore({{"c", "old"}, {"private", "old"}, {"shared", "old"}});
  fs::permissions(dir / "out/c", fs::perms{0600});
  fs::permissions(dir / "out/private", fs::perms{0400});
  fs::permissions(dir / "out/shared", fs::perms{04775});
  fs::create_symlink("shared", dir / "out/link");

  const auto usual_umask = [] { umask(022); };
  EXPECT_THAT(run({"build", "small", "-o", "out/c", "--force"}, usual_umask), exits(0, ""));
  EXPECT_THAT(run({"extract", "c.memx", "-o", "out", "--force"}, usual_umask), exits(0, ""));
  const std::map<std::string, int> expected = {
      {"c", 0600}, {"link", 0644}, {"new/private", 0644}, {"private", 0400}, {"shared", 0775}};
  for (const auto& [path, mode] : expected) {
    EXPECT_EQ(static_cast<int>(fs::status(dir / ("out/" + path)).permissions()), mode) << path;
  }
}

TEST_F(Outputs, CtrlCStopsALongBuildAtOnce) {
  write_sparse_model("huge", 256 * kGiB);
  const pid_t child = start({"build", "huge", "-o", "c"}, [] { std::signal(SIGINT, SIG_DFL); });
  EXPECT_TRUE(wait_for_output(child, "huge"));
  kill(child, SIGINT);
  EXPECT_THAT(finish(child), exits(-SIGINT, "interrupted"));
  EXPECT_THAT(names(), testing::UnorderedElementsAre("m.safetensors", "huge"));
}

TEST_F(Outputs, MayBeMoreFoldersThanThereAreDescriptors) {
  std::vector<std::string> paths;
  Tree expected;
  for (int number = 0; number < 60; ++number) {
    paths.push_back(fmt::format("{}/sub/file", number));
    expected[fmt::format("{}", number)] = expected[fmt::format("{}/sub", number)] = std::nullopt;
    expected[paths.back()] = std::to_string(number);
  }
  write_capsule(paths);
  // The second time, the folders exist.
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(run({"extract", "c.memx", "-o", "out", "--force"}, limit(RLIMIT_NOFILE, 40)),
                exits(0, "59/sub/file"));
    EXPECT_EQ(tree(), expected);
  }

  std::vector<std::byte> damaged = read_file(dir / "c.memx");
  damaged[must(Capsule::open(dir / "c.memx"))->header().catalog_offset() - 1] ^= std::byte{1};
  write_file(dir / "c.memx", damaged);
  EXPECT_THAT(run({"extract", "c.memx", "-o", "out", "--force"}, limit(RLIMIT_NOFILE, 40)),
              exits(1, "damaged"));
  EXPECT_EQ(tree(), expected);
}

TEST_F(Outputs, MayBeMoreFilesThanThereAreDescriptors) {
  std::vector<std::string> paths;
  Tree expected = {{"sub", std::nullopt}};
  for (int number = 0; number < 150; ++number) {
    paths.push_back(fmt::format("sub/{}", number));
    expected[paths.back()] = std::to_string(number);
  }
  write_capsule(paths);
  const std::vector<std::byte> sound = read_file(dir / "c.memx");
  std::vector<std::byte> damaged = sound;
  damaged[must(Capsule::open(dir / "c.memx"))->header().catalog_offset() - 1] ^= std::byte{1};
  restore({});

  write_file(dir / "c.memx", damaged);
  EXPECT_THAT(run({"extract", "c.memx", "-o", "out"}, limit(RLIMIT_NOFILE, 40)),
              exits(1, "damaged"));
  EXPECT_EQ(tree(), Tree());
  write_file(dir / "c.memx", sound);
  EXPECT_THAT(run({"extract", "c.memx", "-o", "out"}, limit(RLIMIT_NOFILE, 40)),
              exits(0, "sub/99"));
  EXPECT_EQ(tree(), expected);
}

}  // namespace
}  // namespace memx::test
