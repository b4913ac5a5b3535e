#include "capsule/build.h"

#include <rapidcheck.h>

#include <filesystem>
#include <fstream>

#include "capsule/extract.h"
#include "capsule/verify.h"
#include "tests/capsule/models.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;
using sys::Existing;
using testing::ElementsAre;

class Build : public testing::Test {
 protected:
  void round_trip(const Model& model) {
    const Buffer original = model.file();
    write_file(source, original);
    expect_holds(*must(open_image(source)), model);

    const BuildReport report = must(build_capsule(source, output, {Existing::kReplace}));
    EXPECT_EQ(report.capsule_size, fs::file_size(output));
    EXPECT_EQ(report.source_size, original.size());
    EXPECT_OK(verify_file(output));
    expect_holds(*must(open_image(output)), model);
    ASSERT_OK(extract_capsule(*must(Capsule::open(output)), dir / "out", Existing::kReplace));
    EXPECT_TRUE(read_file(dir / "out/model.bin") == original);
  }

  ScratchDir dir;
  const std::string source = dir / "model.bin";
  const std::string output = dir / "model.memx";
};

TEST_F(Build, RoundTripsAnAwkwardModel) { round_trip(awkward_model()); }

TEST_F(Build, RoundTripsModelsWithoutData) {
  round_trip({});
  round_trip({.tensors = {{"a", "F32", {0}, {}}, {"b", "F32", {0}, {}}}, .metadata = "null"});
}

TEST_F(Build, RoundTripsRandomModels) {
  EXPECT_TRUE(rc::check([&] {
    Model model;
    model.padding.resize(*rc::gen::inRange(0, 9), ' ');
    model.trailing_bytes = *rc::gen::element(0, 0, 5);
    for (int left = *rc::gen::inRange(0, 24); left > 0; --left) {
      const size_t size = *rc::gen::element(0, 60, 8190, 16380, 32764) + *rc::gen::element(0, 4, 6);
      model.tensors.push_back({fmt::format("h.{}.t{}", *rc::gen::element(1, 2, 10), left),
                               "BF16",
                               {size / 2},
                               bf16_weights(size, left),
                               *rc::gen::element<size_t>(0, 0, 0, 1, 5000)});
    }
    round_trip(model);
    RC_ASSERT(!HasFailure());
  }));
}

TEST_F(Build, GivesTheSameBytesWithAnyNumberOfThreads) {
  write_generated_model(source, transformer_tensors(2));
  ASSERT_OK(build_capsule(source, output, {.threads = 1}));
  const Buffer expected = read_file(output);
  for (const unsigned threads : {2, 5, 1000}) {
    ASSERT_OK(build_capsule(source, output, {Existing::kReplace, threads}));
    EXPECT_TRUE(read_file(output) == expected) << threads << " threads";
  }
}

TEST_F(Build, GrowsIncompressibleInputByUnderAFifthOfAPercent) {
  write_file(source, Model{{{"noise", "BF16", {4 * kMiB}, random_bytes(8 * kMiB, 1)}}}.file());
  const BuildReport report = must(build_capsule(source, output));
  EXPECT_LT(report.capsule_size, report.source_size + report.source_size / 500);
}

TEST_F(Build, CompressesAsWellWhenTheDataIsMisaligned) {
  Model model{{{"w", "BF16", {kMiB}, bf16_weights(2 * kMiB, 1)}}};
  write_file(source, model.file());
  ASSERT_OK(build_capsule(source, output));
  const uint64_t stored = must(open_image(output))->stored_bytes();
  model.padding = " ";
  write_file(source, model.file());
  ASSERT_OK(build_capsule(source, output, {Existing::kReplace}));
  EXPECT_EQ(must(open_image(output))->stored_bytes(), stored);
}

TEST_F(Build, RefusesItsSourceAsOutputUnderAnyName) {
  const Buffer original = Model().file();
  write_file(source, original);
  fs::create_symlink(source, dir / "soft");
  fs::create_hard_link(source, dir / "hard");
  for (const char* name : {"model.bin", "./model.bin", "soft", "hard"}) {
    EXPECT_THAT(build_capsule(source, dir / name, {Existing::kReplace}),
                FailsWith(EINVAL, "is the source itself"));
    EXPECT_THAT(build_capsule(dir / name, source, {Existing::kReplace}),
                FailsWith(EINVAL, "is the source itself"));
  }
  EXPECT_EQ(read_file(source), original);
}

TEST_F(Build, FailsIfTheSourceChanges) {
  const auto overwrite = [&] {
    const auto before = fs::last_write_time(source);
    // File times are coarser than the time this test takes.
    while (fs::last_write_time(source) == before) {
      std::fstream(source).seekp(-1, std::ios::end).put('x');
    }
  };
  const auto shorten = [&] { fs::resize_file(source, 1000); };
  for (const std::function<void()>& change : {std::function(overwrite), std::function(shorten)}) {
    write_generated_model(source, {{"w", 3 * kFrameSize}});
    Source opened = must(Source::open(source));
    change();
    EXPECT_THAT(build_capsule(std::move(opened), output), FailsWith(EIO, source + ": changed"));
    EXPECT_THAT(names_in(dir.path()), ElementsAre("model.bin"));
  }
}

TEST_F(Build, StoresATiedHeadOnce) {
  const Buffer embeddings = bf16_weights(3 * kMiB + 100, 1);
  const uint64_t count = embeddings.size() / 2;
  Model model{{{"embed", "BF16", {count}, embeddings},
               {"h.0.w", "BF16", {kMiB}, bf16_weights(2 * kMiB, 2)}}};
  round_trip(model);
  const uint64_t stored = must(open_image(output))->stored_bytes();
  model.tensors.push_back({"lm_head", "BF16", {count}, embeddings});
  round_trip(model);
  EXPECT_EQ(must(open_image(output))->stored_bytes(), stored);
}

TEST_F(Build, PublishesNothingThatTheDiskHasChanged) {
  write_file(source,
             Model{{{"w", "U8", {3 * kFrameSize}, random_bytes(3 * kFrameSize, 1)}}}.file());
  const Progress damage = [&](std::string_view stage, uint64_t done, uint64_t total) {
    if (stage != "packing" || done != total) return Status();
    // The output has no name yet.
    for (const auto& open_file : fs::directory_iterator("/proc/self/fd")) {
      std::error_code gone;
      const fs::path target = fs::read_symlink(open_file, gone);
      if (target.parent_path() == fs::canonical(dir.path()) && target.filename() != "model.bin" &&
          fs::file_size(open_file) > kMiB) {
        std::fstream(open_file.path()).seekp(kMiB) << "damage";
      }
    }
    return Status();
  };
  EXPECT_THAT(build_capsule(source, output, {.progress = damage}), FailsWith(EIO, "not published"));
  EXPECT_THAT(names_in(dir.path()), ElementsAre("model.bin"));
}

TEST_F(Build, TheCheckComparesEveryByteWithTheSource) {
  const Buffer original = awkward_model().file();
  round_trip(awkward_model());
  const auto capsule = must(Capsule::open(output));
  for (const size_t at : {size_t{20}, original.size() / 2, original.size() - 1}) {
    Buffer other = original;
    other[at] ^= std::byte{1};
    write_file(source, other);
    const sys::File file = must(sys::File::open(source, sys::File::Caching::kBuffered));
    Source changed;
    changed.files.push_back({"model.bin", source, must(file.stamp())});
    EXPECT_THAT(verify_capsule(*capsule, {.source = &changed}),
                FailsWith(EIO, fmt::format("differs from {} at byte {}", source, at)));
  }
}

TEST_F(Build, RefusesACapsuleAsSource) {
  round_trip({});
  EXPECT_THAT(build_capsule(output, dir / "again"), FailsWith(EINVAL, "is a capsule already"));
}

}  // namespace
}  // namespace memx::test
