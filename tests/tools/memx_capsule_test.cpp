#include <sys/ioctl.h>
#include <sys/mman.h>
#include <utmp.h>

#include <algorithm>

#include "capsule/capsule.h"
#include "tests/tools/capsule_tool.h"

namespace memx::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAre;

TEST_F(Tool, BuildsVerifiesDescribesAndExtracts) {
  build();
  EXPECT_THAT(run({"verify", "m.memx"}), exits(0, "m.memx: ok"));
  const Outcome info = run({"info", "m.memx", "--tensors"});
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
  EXPECT_THAT(run({"verify", "m.safetensors"}), exits(1, "m.safetensors: not a capsule"));
}

TEST_F(Tool, VerifyFailsOnAFlippedBit) {
  build();
  std::vector<std::byte> bytes = read_file(dir / "m.memx");
  bytes[bytes.size() / 2] ^= std::byte{4};
  write_file(dir / "m.memx", bytes);
  EXPECT_THAT(run({"verify", "m.memx"}), exits(1, "checksum"));
}

TEST_F(Tool, EscapesNamesFromFiles) {
  write_model("\x1b[1m", R"({"\u001b[2J\n":{"dtype":"\u009b","shape":[],"data_offsets":[0,1]}})",
              {}, 1);
  ASSERT_THAT(run({"build", "\x1b[1m", "-o", "m.memx"}), exits(0, ""));
  const Outcome info = run({"info", "m.memx", "--tensors"});
  EXPECT_THAT(info, exits(0, R"(\x1b[2J\x0a)"));
  EXPECT_THAT(info.out, Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("\x9b"))));
  EXPECT_THAT(run({"extract", "m.memx", "-o", "."}), exits(1, R"(\x1b[1m: already exists)"));
}

TEST_F(Tool, AFailedWriteLeavesTheOldOutput) {
  build();
  write_file(dir / "old", "old");
  EXPECT_THAT(
      run({"build", "m.safetensors", "-o", "old", "--force"}, limit(RLIMIT_FSIZE, 3 * kMiB)),
      exits(1, "old: cannot write"));
  EXPECT_EQ(text_of(dir / "old"), "old");
  write_file(dir / "m.safetensors", "old");
  EXPECT_THAT(run({"extract", "m.memx", "-o", ".", "--force"}, limit(RLIMIT_FSIZE, 3 * kMiB)),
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
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "sanitizers replace malloc and mmap, and this one holds 256 MiB of freed memory";
#endif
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

TEST_F(Tool, EveryCommandHasExamplesAndIsInTheManual) {
  const char* const sources = std::getenv("MEMX_TEST_SOURCES");
  ASSERT_NE(sources, nullptr) << "set MEMX_TEST_SOURCES to the tests folder";
  std::string manual = text_of(std::string(sources) + "/../tools/memx-capsule/memx-capsule.1");
  std::erase(manual, '\\');
  for (const char* command : {"build", "extract", "verify", "info", "plan", "scan", "doctor"}) {
    const Outcome help = run({command, "--help"});
    EXPECT_THAT(help, exits(0, fmt::format("Examples:\n  memx-capsule {}", command)));
    EXPECT_THAT(manual, HasSubstr(fmt::format(".SS {}", command)));
    for (size_t at = 0; (at = help.out.find("--", at + 1)) != std::string::npos;) {
      EXPECT_THAT(manual, HasSubstr(help.out.substr(at, help.out.find_first_of(" \n", at) - at)));
    }
  }
}

TEST_F(Tool, PrintsOneJsonObjectForEachCommand) {
  const nlohmann::json built = json_of({"build", "m.safetensors", "-o", "m.memx"});
  EXPECT_EQ(built["source_bytes"], fs::file_size(dir / "m.safetensors"));
  EXPECT_EQ(built["capsule_bytes"], fs::file_size(dir / "m.memx"));
  EXPECT_EQ(json_of({"verify", "m.memx"})["capsule"], "m.memx");
  EXPECT_EQ(json_of({"info", "m.memx"})["ratio"], built["ratio"]);
  EXPECT_EQ(json_of({"extract", "m.memx", "-o", "out"})["files"][0]["path"], "out/m.safetensors");
  EXPECT_EQ(json_of({"scan", "m.memx", "--passes", "2"})["passes"].size(), 2U);

  const Outcome failed = run({"--json", "verify", "absent\xff\x1b"});
  EXPECT_THAT(failed, exits(1, "cannot open"));
  EXPECT_THAT(failed.out, testing::StartsWith(R"({"ok":false,"error":"absent\ufffd\u001b: )"));
}

TEST_F(Tool, InfoAccountsForEveryStoredByte) {
  const std::vector<std::byte> weights = bf16_weights(kMiB, 1);
  write_tensors("m.safetensors", "BF16",
                {weights,
                 random_bytes(kMiB, 2),
                 weights,
                 std::vector<std::byte>(kMiB),
                 bf16_weights(3000, 3),
                 bf16_weights(1000, 4),
                 {}});
  EXPECT_EQ(json_of({"build", "m.safetensors", "-o", "m.memx"})["duplicate_pages"], 64);
  const nlohmann::json info = json_of({"info", "m.memx"});
  const uint64_t stored = must(Capsule::open(dir / "m.memx"))->stored_bytes();
  std::map<std::string, nlohmann::json> by_name;
  for (const char* kind : {"tensors", "dtypes", "codecs"}) {
    uint64_t stored_sum = 0;
    uint64_t plain_sum = 0;
    for (const nlohmann::json& item : info[kind]) {
      stored_sum += item["stored_bytes"].get<uint64_t>();
      plain_sum += item["bytes"].get<uint64_t>();
      by_name[item["name"]] = item;
    }
    EXPECT_EQ(stored_sum, stored) << kind;
    EXPECT_EQ(plain_sum, 4 * kMiB + 4000) << kind;
  }
  EXPECT_NEAR(by_name["t0"]["ratio"].get<double>(), 1.48, 0.02);
  EXPECT_EQ(by_name["t1"]["ratio"], 1);
  EXPECT_EQ(by_name["t2"]["stored_bytes"], 0);
  for (const char* codec : {"raw", "duplicate", "zero"})
    EXPECT_EQ(by_name[codec]["page_count"], 64);
  EXPECT_THAT(run({"info", "m.memx", "--tensors"}).out,
              testing::AllOf(HasSubstr(", ratio 1.000, t1\n"), HasSubstr(", ratio inf, t2\n"),
                             HasSubstr("\nby dtype BF16 "), HasSubstr("\nby codec tiered ")));
}

TEST_F(Tool, InfoSummarisesACapsuleUnlessAskedForEachTensor) {
  write_tensors("m.safetensors", "I16", {random_bytes(100, 1)});
  build();
  const std::string first =
      "capsule  m.memx\nformat   1\nsize     [^\n]*\nsource   m.safetensors, [^\n]*\n"
      "ratio    [0-9.]*\npages    1 in [^\n]*\ncodecs   [^\n]*\ntensors  1\n";
  const std::string each =
      "       100 B  I16      \\[50\\] {14}t0\nby tensor +100 B in [^\n]*, t0\n";
  const std::string last = "by dtype I16 +100 B in [^\n]*, 1 tensor\nby codec [^\n]*, 1 page\n";
  EXPECT_THAT(run({"info", "m.memx"}).out, testing::MatchesRegex(first + last));
  EXPECT_THAT(run({"info", "m.memx", "--tensors"}).out, testing::MatchesRegex(first + each + last));
}

TEST_F(Tool, InfoDescribesAModelThatIsNoCapsule) {
  fs::create_directory(dir / "model");
  write_tensors("model/model.safetensors", "I16", {random_bytes(100, 1), random_bytes(20, 2)});
  write_file(dir / "model/config.json", "{}");
  const uint64_t size = fs::file_size(dir / "model/model.safetensors");
  const std::string first = fmt::format(
      "model    model\nsource   config.json, 2 B (2 bytes)\n"
      "source   model.safetensors, {0} B ({0} bytes)\nsize     {1} B ({1} bytes)\ntensors  2\n",
      size, size + 2);
  const std::string each =
      "       100 B  I16      [50]              t0\n        20 B  I16      [10]              t1\n";
  const std::string last = "by dtype I16               120 B, 2 tensors\n";
  EXPECT_EQ(run({"info", "model"}).out, first + last);
  EXPECT_EQ(run({"info", "model", "--tensors"}).out, first + each + last);

  // It is what the capsule gives, without what only a capsule has.
  const nlohmann::json plain = json_of({"info", "model"});
  json_of({"build", "model", "-o", "m.memx"});
  nlohmann::json packed = json_of({"info", "m.memx"});
  for (const char* member :
       {"capsule", "format", "capsule_bytes", "ratio", "page_count", "index_bytes", "codecs"}) {
    EXPECT_EQ(packed.erase(member), 1U) << member;
  }
  for (const char* list : {"dtypes", "tensors"}) {
    for (nlohmann::json& item : packed[list]) item["stored_bytes"] = item["ratio"] = nullptr;
  }
  packed["model"] = "model";
  EXPECT_EQ(plain, packed);
  EXPECT_EQ(plain["tensors"][1], R"({"name": "t1", "dtype": "I16", "shape": [10], "attributes": {},
                                     "bytes": 20, "stored_bytes": null, "ratio": null})"_json);
}

TEST_F(Tool, InfoListsTheTensorsOfACapsuleWithADamagedIndex) {
  build();
  std::vector<std::byte> bytes = read_file(dir / "m.memx");
  bytes[bytes.size() - 4000] ^= std::byte{1};
  write_file(dir / "m.memx", bytes);
  const Outcome info = run({"info", "m.memx", "--tensors"});
  EXPECT_THAT(info, exits(0, "tensors  9\n"));
  EXPECT_THAT(info.out, testing::AllOf(HasSubstr("down_proj"), Not(HasSubstr("\nby "))));
  EXPECT_THAT(info.err, HasSubstr("the ratios are unknown: m.memx"));
}

TEST_F(Tool, PacksAFolderAndNamesWhatItLeftOut) {
  fs::create_directory(dir / "model");
  fs::rename(dir / "m.safetensors", dir / "model/model.safetensors");
  write_file(dir / "model/config.json", "{}");
  write_file(dir / "model/older.ckpt", "a checkpoint");
  const Outcome built = run({"build", "model", "-o", "m.memx"});
  EXPECT_THAT(built.out, testing::MatchesRegex("m.memx: 9 tensors[^\n]*\n"));
  EXPECT_THAT(built.err, HasSubstr("skipped older.ckpt: "));
  EXPECT_EQ(json_of({"build", "model", "-o", "m.memx", "--force"})["skipped"][0]["path"],
            "older.ckpt");
  EXPECT_EQ(json_of({"plan", "model"})["capsule_bytes"], fs::file_size(dir / "m.memx"));
  EXPECT_EQ(json_of({"extract", "m.memx", "-o", "out"})["files"].size(), 2U);
  for (const std::string name : {"/config.json", "/model.safetensors"}) {
    EXPECT_TRUE(read_file(dir / "out" + name) == read_file(dir / "model" + name)) << name;
  }
}

TEST_F(Tool, TheHighestEffortGivesASmallerCapsule) {
  build();
  EXPECT_THAT(run({"build", "m.safetensors", "-o", "max.memx", "--effort", "MAX"}), exits(0, ""));
  EXPECT_LT(fs::file_size(dir / "max.memx"), fs::file_size(dir / "m.memx"));
  EXPECT_THAT(run({"build", "m.safetensors", "-o", "x", "--effort", "lots"}), exits(2, "max"));
}

TEST_F(Tool, StoresBf16InThePackedFormOnRequest) {
  build();
  EXPECT_THAT(run({"info", "m.memx"}).out, testing::Not(HasSubstr("packed")));

  const auto built = json_of({"build", "m.safetensors", "-o", "p.memx", "--bf16", "packed"});
  EXPECT_NEAR(built["ratio"].get<double>(), 4.0 / 3, 0.01);
  EXPECT_EQ(json_of({"plan", "m.safetensors", "--bf16", "packed"})["capsule_bytes"],
            built["capsule_bytes"]);
  EXPECT_THAT(run({"info", "p.memx"}).out,
              testing::AllOf(HasSubstr("\nby codec packed "), testing::Not(HasSubstr("tiered"))));
  EXPECT_THAT(run({"verify", "p.memx"}), exits(0, ""));
  EXPECT_THAT(run({"extract", "p.memx", "-o", "out"}), exits(0, ""));
  EXPECT_TRUE(read_file(dir / "out/m.safetensors") == read_file(dir / "m.safetensors"));
  EXPECT_THAT(run({"build", "m.safetensors", "-o", "x", "--bf16", "tight"}), exits(2, "packed"));
}

TEST_F(Tool, DrawsProgressOnATerminalOnly) {
  const auto on_terminal = [&](std::vector<const char*> arguments, unsigned short columns) {
    const sys::Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    const winsize size{24, columns, 0, 0};
    EXPECT_TRUE(unlockpt(terminal.get()) == 0 && ioctl(terminal.get(), TIOCSWINSZ, &size) == 0);
    const std::string device = ptsname(terminal.get());
    sys::Descriptor user_side(open(device.c_str(), O_RDWR | O_NOCTTY | O_CLOEXEC));
    const pid_t child = start(std::move(arguments), [&] {
      if (login_tty(user_side.get()) != 0) _exit(127);
    });
    user_side = {};
    std::string shown;
    for (char letter = 0; read(terminal.get(), &letter, 1) == 1;) shown += letter;
    EXPECT_EQ(finish(child).code, 0);
    return shown;
  };
  const std::string line = " +[0-9]+% of 8\\.[0-9] MiB, [0-9.]+ .iB/s, [0-9 min]+ s left";
  EXPECT_THAT(on_terminal({"build", "m.safetensors", "-o", "m.memx"}, 80),
              testing::MatchesRegex("\rpacking" + line + ".*\rchecking" + line +
                                    ".*\r +\rm.memx: 9 tensors[^\r]*\r\n"));
  EXPECT_THAT(on_terminal({"extract", "m.memx", "-o", "out"}, 80),
              testing::ContainsRegex("^\rextracting" + line));
  EXPECT_THAT(on_terminal({"verify", "m.memx"}, 20),
              testing::MatchesRegex("(\rchecking[^\r]{11})+\r {19}\rm.memx: ok\r\n"));

  const Outcome piped = run({"build", "m.safetensors", "-o", "m.memx", "--force"});
  EXPECT_THAT(piped.out, testing::MatchesRegex("m.memx: [^\r\n]*\n"));
  EXPECT_EQ(piped.err, "");
}

}  // namespace
}  // namespace memx::test
