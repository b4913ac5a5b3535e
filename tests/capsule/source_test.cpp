// What Source tells its callers, and the limits on what files may claim. tests/python has the
// formats themselves, since it can use the packages that define them.
#include "capsule/source/source.h"

#include <filesystem>
#include <fstream>
#include <thread>

#include "capsule/source/gguf.h"
#include "capsule/source/limits.h"
#include "capsule/source/open_model.h"
#include "capsule/source/safetensors.h"
#include "capsule/source/shard_index.h"
#include "core/sys/memory.h"
#include "tests/capsule/models.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

/// Reads pages as the pager does.
class CheckedRead {
 public:
  CheckedRead(const Image& image, PageRange pages) : image_(image) {
    std::vector<Piece> pieces;
    EXPECT_OK(image.locate(pages, pieces));
    batch_ = PageBatch(std::move(pieces));
    buffer_ = must(sys::Mapping::create(batch_.buffer_size()));
    must(batch_.read_now(buffer_.bytes()));
  }
  Status check() const { return image_.check_reads(batch_.reads(buffer_.bytes()), begun_); }

 private:
  const Image& image_;
  const Image::Time begun_ = Image::Time::clock::now();
  PageBatch batch_;
  sys::Mapping buffer_;
};

class Folder : public testing::Test {
 protected:
  void put(const std::string& path, Bytes contents = {}) {
    fs::create_directories(fs::path(dir / path).parent_path());
    write_file(dir / path, contents);
  }

  void put_weights(const std::string& path, const std::string& tensor) {
    put(path, Model{{{tensor, "U8", {2 * kPageSize}, Buffer(2 * kPageSize)}}}.file());
  }

  ScratchDir dir;
};

TEST_F(Folder, EverythingIsEitherTakenOrListedAsSkipped) {
  put_weights("model.safetensors", "a");
  put_weights("old/weights", "a");
  for (const char* path : {".git/HEAD", "config.json", "model.onnx", "old/notes"}) put(path);
  write_file(dir / "arguments.bin", "\x80\x04.");
  fs::create_directory(dir / "empty");
  fs::create_symlink("gone", dir / "picture.png");
  fs::create_symlink("old", dir / "link");

  const Source source = must(Source::open(dir.path()));
  std::vector<std::string> lines;
  lines.reserve(source.files.size() + source.skipped.size());
  for (const SourceFile& file : source.files) lines.push_back(file.path);
  for (const auto& [path, reason] : source.skipped)
    lines.push_back(fmt::format("{}: {}", path, reason));
  EXPECT_THAT(lines, ElementsAre("config.json", "model.safetensors", "old/notes",
                                 ".git/: a hidden folder or a cache",
                                 "arguments.bin: a pickle, which memx never loads",
                                 "empty/: an empty folder", "link/: a link to a folder",
                                 "model.onnx: weights that are not part of this model",
                                 "old/weights: weights that are not part of this model",
                                 "picture.png: a dangling link"));
}

TEST_F(Folder, LinksAreFollowedOutOfItOnlyToWeights) {
  for (const char* path : {"key", "model-notes/key", "other/config.json", "model/docs/card.md"})
    put(path);
  put_weights("other/model.safetensors", "a");
  write_file(dir / "model/model_index.json", "{}");
  const auto link = [&](const std::string& path, const std::string& target) {
    fs::create_symlink(target, dir / ("model/" + path));
  };
  link("card.md", "docs/card.md");
  link("absolute.txt", dir / "key");
  link("docs/up", "../../key");
  link("twice", "docs/up");
  link("neighbour", "../model-notes/key");
  link("unet", "../other");
  // The folder itself is the user's choice.
  fs::create_symlink("model", dir / "alias");

  const Source source = must(Source::open(dir / "alias"));
  const auto at = [](const char* path) { return testing::Field(&SourceFile::path, path); };
  EXPECT_THAT(source.files, ElementsAre(at("card.md"), at("docs/card.md"), at("model_index.json"),
                                        at("unet/model.safetensors")));
  ASSERT_EQ(source.skipped.size(), 5U);
  for (const SkippedFile& file : source.skipped) {
    EXPECT_THAT(file.reason, testing::HasSubstr("a link out of the folder, to /")) << file.path;
  }
  EXPECT_EQ(must(Source::open(dir / "alias", Links::kAll)).files.size(), 9U);
}

TEST_F(Folder, WeightsUnderAnotherNameInAModuleAreBoundLikeAnyFile) {
  for (const char* path : {"private", "model/model.safetensors"}) put_weights(path, "a");
  for (const char* path : {"model/modules.json", "model/dense/config.json"}) put(path);
  for (const char* name : {"model/dense/notes.txt", "model/dense/model.safetensors"}) {
    fs::create_symlink("../../private", dir / name);
  }
  EXPECT_THAT(must(Source::open(dir / "model")).skipped,
              ElementsAre(testing::Field(&SkippedFile::path, "dense/notes.txt")));
}

TEST_F(Folder, ASnapshotMayLinkToItsOwnBlobsAndTheSharedOnes) {
  const std::string entry = "models--a--b/", snapshot = entry + "snapshots/1/";
  put_weights(snapshot + "model.safetensors", "a");
  for (const char* path : {"models--a--b/blobs/own", "blobs/ab/shared", "models--c/blobs/x",
                           "token", "blobs/.huggingface-shared-blobs"}) {
    put(path);
  }
  fs::create_symlink("../../blobs/ab/shared", dir / (entry + "blobs/large"));
  fs::create_symlink("../../blobs/own", dir / (snapshot + "config.json"));
  fs::create_symlink("../../blobs/large", dir / (snapshot + "tokenizer.json"));
  fs::create_symlink("../../../models--c/blobs/x", dir / (snapshot + "other"));
  fs::create_symlink("../../../token", dir / (snapshot + "token"));
  for (const std::string& given : {entry, snapshot}) {
    EXPECT_THAT(must(Source::open(dir / given)).skipped,
                ElementsAre(testing::Field(&SkippedFile::path, "other"),
                            testing::Field(&SkippedFile::path, "token")));
  }

  // A folder that only looks like an entry cannot move the bounds with a link of its own.
  put_weights("private/model.safetensors", "a");
  put("private/key");
  put("stranger/blobs/x");
  fs::create_directory(dir / "stranger/snapshots");
  fs::create_symlink("../../private", dir / "stranger/snapshots/1");
  EXPECT_THAT(must(Source::open(dir / "stranger")).skipped,
              ElementsAre(testing::Field(&SkippedFile::path, "key")));
}

TEST_F(Folder, AModuleWithBrokenWeightsCanBeUsedButNotPacked) {
  const std::string module = "2_Dense/model.safetensors";
  put_weights("model.safetensors", "a");
  put_weights(module, "linear");
  for (const char* path : {"modules.json", "2_Dense/config.json", "2_Dense/._model.safetensors",
                           "old/model.safetensors"}) {
    put(path);
  }
  EXPECT_OK(Source::open(dir.path()));

  const auto expect_refused = [&](int code, const std::string& cause) {
    EXPECT_THAT(Source::open(dir.path()), FailsWith(code, module + ": "));
    EXPECT_THAT(Source::open(dir.path()), FailsWith(code, cause));
    EXPECT_OK(open_image(dir.path()));
  };
  fs::resize_file(dir / module, kPageSize);
  expect_refused(EIO, "truncated");
  write_file(dir / module, "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
  expect_refused(EINVAL, "`git lfs pull`");
  write_file(dir / module, "<!DOCTYPE html>");
  expect_refused(EINVAL, "is a web page");
  put(module);
  expect_refused(EIO, "is empty");
  fs::remove(dir / module);
  fs::create_symlink("gone", dir / module);
  expect_refused(ENOENT, "dangling link");
}

TEST_F(Folder, AChangedShardFailsOnlyItsOwnPages) {
  put_weights("m-1-of-2", "a");
  put_weights("m-2-of-2", "b");
  const auto image = must(open_image(dir.path()));
  std::ofstream(dir / "m-2-of-2", std::ios::app) << 'x';
  EXPECT_OK(CheckedRead(*image, {0, 2}).check());
  EXPECT_THAT(CheckedRead(*image, {1, 2}).check(), FailsWith(EIO, "m-2-of-2: was changed"));
}

TEST_F(Folder, AReadThatMetAWriterFailsAlthoughTheFileIsWholeAgain) {
  const std::string path = dir / "model.safetensors";
  write_generated_model(path, {{"a", 8 * kMiB}});
  const Buffer whole = read_file(path);
  const auto image = must(open_image(path));
  write_file(path, Buffer(whole.size()));
  const CheckedRead meanwhile(*image, {10, 1});
  write_file(path, whole);
  fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(2));
  EXPECT_OK(CheckedRead(*image, {20, 1}).check());
  EXPECT_THAT(meanwhile.check(), FailsWith(EIO, "was changed"));
  EXPECT_OK(CheckedRead(*image, {10, 1}).check());
}

TEST_F(Folder, RecordsOfWhatWasReadAreSmallAndCounted) {
  write_generated_model(dir / "model.safetensors", {{"a", 32 * kMiB}});
  const auto image = must(open_image(dir.path()));
  const size_t at_first = image->footprint();
  const size_t records_at_first = image->records_size();
  EXPECT_OK(CheckedRead(*image, {0, image->page_count()}).check());
  const size_t records = image->records_size();
  EXPECT_EQ(image->footprint() - at_first, records - records_at_first);
  // 128 bytes for each 2 MiB of the file, which its header makes a little longer than the tensor.
  EXPECT_THAT(records, testing::AllOf(testing::Ge(16U * 128), testing::Le(18U * 128)));
}

TEST_F(Folder, ACarriedFileOfAnOpenModelMayChangeInAllButItsContents) {
  const std::string config = dir / "config.json";
  put_weights("model.safetensors", "a");
  write_file(config, "{}");
  const OpenModel model = must(OpenModel::open(dir.path()));
  const Source source = must(Source::open(dir.path()));
  const Contents& contents = model.files.front().contents;
  Buffer bytes(2);

  fs::create_hard_link(config, dir / "link");
  // The kernel's clock for files moves in ticks.
  for (int tries = 0; tries < 3000 && source.check_unchanged().ok(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    fs::permissions(config, fs::perms::owner_all);
  }
  EXPECT_THAT(source.check_unchanged(), FailsWith(EIO, "config.json"));
  EXPECT_OK(contents.read(0, bytes));
  EXPECT_EQ(bytes, read_file(config));

  const fs::file_time_type written = fs::last_write_time(config);
  fs::last_write_time(config, written + std::chrono::seconds(2));
  EXPECT_THAT(contents.read(0, bytes), FailsWith(EIO, "config.json"));
  write_file(dir / "other", "[]");
  fs::last_write_time(dir / "other", written);
  fs::rename(dir / "other", config);
  EXPECT_THAT(contents.read(0, bytes), FailsWith(EIO, "config.json"));
}

TEST_F(Folder, TooDeepATreeCanBeUsedButNotPacked) {
  put_weights("model.safetensors", "a");
  std::string path;
  for (size_t depth = 0; depth < limits::kFolderDepth; ++depth) path += "d/";
  put(path + "file");
  EXPECT_OK(Source::open(dir.path()));
  put(path + "d/file");
  EXPECT_THAT(Source::open(dir.path()), FailsWith(EINVAL, "32 levels of folders"));
  EXPECT_OK(open_image(dir.path()));
}

// A huge file that costs nothing: `start`, and then `filler` over and over.
class Limits : public testing::Test {
 protected:
  Contents endless(const std::string& start, const std::string& filler,
                   uint64_t size = uint64_t{1} << 40) {
    bytes_read = 0;
    return {"huge", size, [=, this](uint64_t offset, MutableBytes out) {
              bytes_read += out.size();
              for (std::byte& byte : out) {
                const uint64_t at = offset++;
                byte = static_cast<std::byte>(
                    at < start.size() ? start[at] : filler[(at - start.size()) % filler.size()]);
              }
              return Status();
            }};
  }

  template <class... Numbers>
  static std::string packed(Numbers... numbers) {
    return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
  }

  uint64_t bytes_read = 0;
};

TEST_F(Limits, SafetensorsPastThemAreRefusedEarly) {
  const std::string most = packed(limits::kJsonSize);
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {packed(limits::kJsonSize + 1) + "{", " ", "more than 100000000 bytes in its header"},
      {most + R"({"__metadata__":)", "[", "more than 128 levels of nesting"},
      {most + R"({")", R"(\")", "more than 65536 bytes in a tensor's name"},
      {most + "{", R"("":{},)", "more than 2000000 tensors"},
      {packed(uint64_t{kMiB}) + R"({"a":{"shape":[)", "1,", "rank above the limit of 1024"},
  };
  for (const auto& [start, filler, cause] : cases) {
    EXPECT_THAT(read_safetensors(endless(start, filler)), FailsWith(EINVAL, cause));
    EXPECT_LT(bytes_read, 13'000'000U) << cause;
  }
}

TEST_F(Limits, GgufPastThemIsRefusedAtOnce) {
  constexpr uint32_t kString = 8;
  constexpr uint32_t kArray = 9;
  constexpr uint64_t kNone = 0;
  constexpr uint64_t kOne = 1;
  constexpr uint64_t kHuge = kGiB;
  const std::string magic = "GGUF" + packed(uint32_t{3});
  const std::string key = magic + packed(kNone, kOne, kNone);
  const std::pair<std::string, const char*> cases[] = {
      {magic + packed(uint64_t{limits::kTensors + 1}, kNone), "more than 2000000 tensors"},
      {magic + packed(kNone, kHuge), "bytes in its header"},
      {magic + packed(kNone, kOne, kHuge), "more than 65536 bytes in a name"},
      {key + packed(kString, kHuge), "bytes in its header"},
      {key + packed(kArray, kString, ~kNone), "bytes in its header"},
      {key + packed(kArray), "more than 128 levels of nesting"},
      {magic + packed(kOne, kNone, kNone, uint32_t{1025}), "more than 1024 dimensions"},
  };
  for (const auto& [start, cause] : cases) {
    EXPECT_THAT(read_gguf(endless(start, packed(kArray, kOne))), FailsWith(EINVAL, cause));
    EXPECT_LT(bytes_read, kMiB) << cause;
  }
}

TEST_F(Limits, AnIndexPastThemIsRefusedAtOnce) {
  EXPECT_THAT(ShardIndex::read(endless("{", " ")), FailsWith(EINVAL, "more than 100000000 bytes"));
  EXPECT_EQ(bytes_read, 0U);
  EXPECT_THAT(ShardIndex::read(endless("", "[", limits::kJsonSize)), FailsWith(EINVAL, "nesting"));
  EXPECT_LT(bytes_read, kMiB);
}

TEST_F(Limits, TheyDoNotApplyToCapsules) {
  format::Header header;
  header.image_pages = 1;
  Catalog catalog;
  catalog.tensors = {{"deep", "U8", std::vector<uint64_t>(100 * limits::kRank, 1), 0, 1},
                     {std::string(2 * limits::kNameSize, 'n'), "U8", {1}, 64, 1},
                     {"unchecked", "F8_E4M3FNUZ", {3}, 128, 1}};
  const std::vector<std::byte> bytes = catalog.serialize();
  EXPECT_TRUE(must(Catalog::parse(bytes, header)).serialize() == bytes);
}

}  // namespace
}  // namespace memx::test
