#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "capsule/capsule_writer.h"
#include "capsule/extract.h"
#include "tests/capsule/models.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;
using sys::Existing;
using testing::ElementsAre;
using testing::IsEmpty;

class Writer : public testing::Test {
 protected:
  CapsuleWriter start() { return must(CapsuleWriter::create(path, Existing::kRefuse)); }

  /// Each page holds its own number plus `base`, so the index is large and the file small.
  static void write_numbered(const std::string& to, uint64_t pages, uint64_t base = 0) {
    CapsuleWriter writer = must(CapsuleWriter::create(to, Existing::kRefuse));
    for (uint64_t page = 0; page < pages; ++page) {
      ASSERT_OK(writer.append({Codec::kRaw, format::bytes_of(page + base)}));
    }
    ASSERT_OK(writer.finish());
  }

  /// Two files that share the image's one page, and an empty one.
  void write_files(const std::string& first_path) {
    CapsuleWriter writer = start();
    ASSERT_OK(writer.append({Codec::kRaw, std::as_bytes(std::span("image"))}));
    ASSERT_OK(writer.append_extra({Codec::kRaw, std::as_bytes(std::span("extra"))}));
    writer.add_file({first_path, {{kPageSize, 2}, {0, 5}}});
    writer.add_file({"unet/deep/b", {{2, 3}, {2, 3}}});
    writer.add_file({"empty", {}});
    ASSERT_OK(writer.finish());
  }

  Status extract(const std::string& folder, Existing existing) {
    return extract_capsule(*must(Capsule::open(path)), folder, existing);
  }

  static std::string text_of(const std::string& file) {
    const Buffer bytes = read_file(file);
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  ScratchDir dir;
  const std::string path = dir / "c.memx";
};

TEST_F(Writer, KeepsPagesAndAttributes) {
  Buffer data = bf16_weights(kPageSize + 100, 1);
  const Attributes attributes{{"role", 1}, {"stride0", ~uint64_t{0}}};
  CapsuleWriter writer = start();
  Encoder encoder;
  ASSERT_OK(
      writer.append(encoder.encode(Bytes(data).first(kPageSize), {Element::kBf16, Role::kWeight})));
  ASSERT_OK(writer.append({Codec::kRaw, Bytes(data).subspan(kPageSize)}));
  ASSERT_OK(writer.append({}));
  writer.add_tensor({"plain", "", {}, 0, data.size()});
  writer.add_tensor({"marked", "U8", {9}, 2 * kPageSize, 9}, attributes);
  EXPECT_THAT(names_in(dir.path()), testing::Not(testing::Contains("c.memx")));
  const uint64_t size = must(writer.finish());

  const auto capsule = must(Capsule::open(path));
  EXPECT_EQ(size, fs::file_size(path));
  EXPECT_EQ(capsule->index_size(), 3U * 16 + 8);
  EXPECT_THAT(capsule->attributes(0), IsEmpty());
  EXPECT_EQ(capsule->attributes(1), attributes);
  data.resize(3 * kPageSize);
  EXPECT_TRUE(read_image(*capsule) == data);
  EXPECT_THAT(extract(dir / "out", Existing::kRefuse), FailsWith(EINVAL, "nothing to extract"));
}

TEST_F(Writer, PublishesNothingThatBreaksTheRules) {
  const auto finish = [&](const std::vector<Tensor>& tensors,
                          const std::vector<StoredFile>& files) {
    CapsuleWriter writer = start();
    EXPECT_OK(writer.append({}));
    for (const Tensor& tensor : tensors) writer.add_tensor(tensor);
    for (const StoredFile& file : files) writer.add_file(file);
    return writer.finish();
  };
  EXPECT_THAT(finish({{"a", "", {}, 64, kPageSize}}, {}), FailsWith(EINVAL, "outside the image"));
  EXPECT_THAT(finish({{"a", "", {}, 8, 8}}, {}), FailsWith(EINVAL, "misaligned"));
  EXPECT_THAT(finish({{"a", "F32", {3}, 0, 8}}, {}), FailsWith(EINVAL, "need 12"));
  EXPECT_THAT(finish({{"a", "", {}, 0, 65}, {"b", "", {}, 64, 1}}, {}),
              FailsWith(EINVAL, "before"));
  EXPECT_THAT(finish({{"a", "", {}, 0, 1}, {"a", "", {}, 64, 1}}, {}), FailsWith(EINVAL, "twice"));
  EXPECT_THAT(finish({}, {{"f", {{1, kPageSize}}}}), FailsWith(EINVAL, "outside"));
  EXPECT_THAT(finish({}, {{"f", {}}, {"f", {}}}), FailsWith(EINVAL, "twice"));
  for (const char* name : {"", "/a", "..", "../a", "a/../../b", "a//b", "a/", "./a"}) {
    EXPECT_THAT(finish({}, {{name, {}}}), FailsWith(EINVAL, "plain relative path")) << name;
  }
  EXPECT_THAT(names_in(dir.path()), IsEmpty());
}

TEST_F(Writer, SparesAFileThatAppearsMeanwhile) {
  {
    CapsuleWriter writer = start();
    write_file(path, "mine");
    EXPECT_THAT(writer.finish(), FailsWith(EEXIST, path));
  }
  EXPECT_EQ(text_of(path), "mine");
  EXPECT_THAT(names_in(dir.path()), ElementsAre("c.memx"));
}

TEST_F(Writer, ReplacesOnlyFiles) {
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT(CapsuleWriter::create(path, Existing::kReplace), FailsWith(EINVAL, "not a regular"));
  EXPECT_THAT(CapsuleWriter::create(dir.path(), Existing::kReplace), FailsWith(EISDIR, "folder"));
  EXPECT_THAT(CapsuleWriter::create(dir / "no/c", Existing::kReplace), FailsWith(ENOENT, "/no"));
}

using Index = Writer;

TEST_F(Index, IsReadLazilyManyBlocksAtATime) {
  write_numbered(path, 1000 * kPagesPerFrame);
  const auto capsule = must(Capsule::open(path, kMiB));
  EXPECT_GT(capsule->index_size(), kMiB);
  EXPECT_EQ(capsule->records_size(), 0U);
  std::vector<Piece> pieces;
  for (uint64_t first = 0; first < capsule->page_count(); first += kPagesPerFrame) {
    ASSERT_OK(capsule->locate({first, kPagesPerFrame}, pieces));
    ASSERT_EQ(std::exchange(pieces, {}).size(), kPagesPerFrame);
    ASSERT_GT(capsule->records_size(), 100 * kKiB);
    ASSERT_LE(capsule->records_size(), kMiB);
  }
}

TEST_F(Index, StaysWholeInMemoryIfItFits) {
  write_numbered(path, 100 * kPagesPerFrame + 1);
  const auto capsule = must(Capsule::open(path));
  std::vector<Piece> pieces;
  ASSERT_OK(capsule->locate({0, capsule->page_count()}, pieces));
  fs::resize_file(path, 0);
  EXPECT_OK(capsule->locate({0, capsule->page_count()}, pieces));
  EXPECT_LT(capsule->footprint(), 2 * capsule->index_size());
}

TEST_F(Index, ServesManyThreadsFromTheSmallestCache) {
  write_numbered(path, 2000);
  const auto capsule = must(Capsule::open(path, 0));
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (uint64_t seed = 1; seed <= 8; ++seed) {
    threads.emplace_back([&, seed] {
      for (uint64_t round = 0; round < 100; ++round) {
        const PageRange pages{round * seed * 97 % 1850, 150};
        std::vector<Piece> pieces;
        ASSERT_OK(capsule->locate(pages, pieces));
        ASSERT_EQ(pieces.size(), pages.count);
        for (const Piece& piece : pieces) {
          ASSERT_EQ(piece.offset, sizeof(format::Header) + piece.page * sizeof(uint64_t));
        }
      }
    });
  }
}

TEST_F(Index, ADamagedBlockSparesItsNeighbours) {
  write_numbered(path, 3 * kPagesPerFrame);
  Buffer file = read_file(path);
  file[file.size() - format::kBlockSize - 20] ^= std::byte{1};
  write_file(path, file);
  const auto capsule = must(Capsule::open(path));
  std::vector<Piece> pieces;
  EXPECT_THAT(capsule->locate({128, 1}, pieces), FailsWith(EIO, "index block 1"));
  EXPECT_OK(capsule->locate({0, 128}, pieces));
  EXPECT_OK(capsule->locate({256, 128}, pieces));
}

TEST_F(Index, NoticesAnotherCapsuleCopiedOverTheOpenOne) {
  write_numbered(path, 10);
  write_numbered(dir / "other", 10, 1);
  const auto capsule = must(Capsule::open(path));
  write_file(path, read_file(dir / "other"));
  std::vector<Piece> pieces;
  EXPECT_THAT(capsule->locate({0, 1}, pieces), FailsWith(EIO, "index block 0"));
}

using Extract = Writer;

TEST_F(Extract, RestoresSeveralFiles) {
  write_files("a");
  ASSERT_OK(extract(dir / "new/out", Existing::kRefuse));
  EXPECT_EQ(text_of(dir / "new/out/a"), "eximage");
  EXPECT_EQ(text_of(dir / "new/out/unet/deep/b"), "ageage");
  EXPECT_EQ(fs::file_size(dir / "new/out/empty"), 0U);
}

TEST_F(Extract, WritesNoFileIfOneNameIsTaken) {
  write_files("a");
  write_file(dir / "empty", "mine");
  EXPECT_THAT(extract(dir.path(), Existing::kRefuse), FailsWith(EEXIST, dir / "empty"));
  EXPECT_FALSE(fs::exists(dir / "a"));
  EXPECT_EQ(text_of(dir / "empty"), "mine");
}

TEST_F(Extract, TakesEverythingBackIfTheLastNameCannotBeGiven) {
  write_files("a");
  fs::create_directories(dir / "out");
  write_file(dir / "out/a", "mine");
  const Progress obstruct = [&](std::string_view, uint64_t, uint64_t) {
    fs::create_directories(dir / "out/empty");
    return Status();
  };
  EXPECT_THAT(
      extract_capsule(*must(Capsule::open(path)), dir / "out", Existing::kReplace, obstruct),
      FailsWith(EISDIR, "out/empty"));
  EXPECT_THAT(names_in(dir / "out"), testing::UnorderedElementsAre("a", "empty"));
  EXPECT_EQ(text_of(dir / "out/a"), "mine");
}

TEST_F(Extract, TakesAnySpellingOfTheFolder) {
  write_files("a");
  fs::create_directory_symlink(dir.path(), dir / "link");
  for (const char* folder : {"one/", "./two//.", "absent/../three", "link/four"}) {
    EXPECT_OK(extract(dir / folder, Existing::kRefuse));
  }
  for (const char* file : {"one/a", "two/a", "three/a", "four/a"}) {
    EXPECT_EQ(text_of(dir / file), "eximage");
  }
  EXPECT_THAT(extract(dir / "one/a/below", Existing::kReplace), FailsWith(ENOTDIR, "one/a"));
}

TEST_F(Extract, NeverWritesThroughALink) {
  write_files("a");
  fs::create_directories(dir / "out");
  fs::create_directories(dir / "outside");
  write_file(dir / "outside/kept", "mine");
  fs::create_symlink(dir / "outside/kept", dir / "out/a");
  fs::create_symlink(dir / "outside", dir / "out/unet");
  EXPECT_THAT(extract(dir / "out", Existing::kReplace), FailsWith(ENOTDIR, "is a link"));
  fs::remove(dir / "out/unet");
  EXPECT_OK(extract(dir / "out", Existing::kReplace));
  EXPECT_EQ(text_of(dir / "out/a"), "eximage");
  EXPECT_EQ(text_of(dir / "outside/kept"), "mine");
  EXPECT_THAT(names_in(dir / "outside"), ElementsAre("kept"));
}

TEST_F(Extract, NeverReplacesTheCapsule) {
  write_files("c.memx");
  EXPECT_THAT(extract(dir.path(), Existing::kReplace), FailsWith(EINVAL, "the capsule itself"));
  EXPECT_OK(verify_file(path));
}

}  // namespace
}  // namespace memx::test
