// The calls of memx/model_files.h.
#include <filesystem>

#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

class ModelFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(folder + "/tokenizer");
    write_safetensors(folder + "/model.safetensors",
                      R"({"a":{"dtype":"U8","shape":[3],"data_offsets":[1,4]},)"
                      R"("__metadata__": {"k": "}"} })",
                      "-abc-");
    write_file(folder + "/tokenizer/words", words);
    ASSERT_OK(build_capsule(folder, capsule));
  }

  ScratchDir dir;
  const std::string folder = dir / "model";
  const std::string capsule = dir / "model.memx";
  const std::vector<std::byte> words = random_bytes(2 * kMiB + 5, 1);
};

TEST_F(ModelFiles, AFolderAndItsCapsuleGiveTheSame) {
  for (const std::string& path : {folder, capsule}) {
    const OpenModel model = open_model(path);
    ASSERT_EQ(memx_model_file_count(model.get()), 2U);
    for (const size_t index : {0, 1}) {
      auto file = sized<memx_file_info_t>();
      ASSERT_OK(call(memx_model_file_at(model.get(), index, &file)));
      const std::string original = fmt::format("{}/{}", folder, file.path);
      EXPECT_EQ(file.location, path == capsule ? capsule : original);
      EXPECT_EQ(file.has_tensors, index == 0 ? 1U : 0U);
      const std::vector<std::byte> expected = read_file(original);
      ASSERT_EQ(file.size, expected.size());
      for (const size_t offset : {size_t{0}, size_t{9}, file.size - 3, file.size}) {
        std::vector<std::byte> rest(file.size - offset);
        ASSERT_OK(
            call(memx_model_read_file(model.get(), file.path, offset, rest.size(), rest.data())));
        EXPECT_TRUE(same(rest, Bytes(expected).subspan(offset))) << original << " at " << offset;
      }
    }
    const char* json = nullptr;
    ASSERT_OK(call(memx_model_metadata(model.get(), &json)));
    EXPECT_STREQ(json, R"({"k": "}"})");
  }
}

TEST_F(ModelFiles, ARangeIsUnchangedUntilItMayHaveBeenWritten) {
  const OpenModel model = open_model(capsule, MEMX_MODEL_WRITABLE);
  const MutableBytes bytes = tensor_bytes(model, "a");
  const auto is_unchanged = [&] {
    int unchanged = -1;
    EXPECT_OK(call(memx_model_is_unchanged(model.get(), bytes.data(), bytes.size(), &unchanged)));
    return unchanged;
  };
  EXPECT_EQ(is_unchanged(), 1);
  // A page of zeros needs no copy in the pool, and is changed all the same.
  std::ranges::fill(bytes, std::byte{0});
  EXPECT_EQ(is_unchanged(), 0);
  ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));
  EXPECT_EQ(is_unchanged(), 0);
  EXPECT_EQ(memx_model_is_unchanged(model.get(), bytes.data(), 1, nullptr), EINVAL);
}

TEST_F(ModelFiles, MatricesMayBeExpectedAnywhereButMustFit) {
  const OpenModel model = open_model(capsule);
  const Bytes bytes = tensor_bytes(model, "a");
  std::array<memx_range_t, 3> matrices{
      {{words.data(), words.size()}, {nullptr, 0}, {bytes.data(), 3}}};
  EXPECT_OK(call(memx_expect_matrices(matrices.data(), matrices.size())));
  EXPECT_OK(call(memx_expect_matrices(nullptr, 0)));
  EXPECT_EQ(memx_expect_matrices(nullptr, 1), EINVAL);
  matrices.back().size = kGiB;
  EXPECT_THAT(call(memx_expect_matrices(matrices.data(), 3)), FailsWith(EINVAL, "beyond"));
}

TEST_F(ModelFiles, RefusesWhatIsNotThere) {
  const OpenModel model = open_model(capsule);
  auto file = sized<memx_file_info_t>();
  EXPECT_THAT(call(memx_model_file_at(model.get(), 2, &file)), FailsWith(ERANGE, capsule));
  EXPECT_THAT(call(memx_model_find_file(model.get(), "words", &file)), FailsWith(ENOENT, "words"));
  ASSERT_OK(call(memx_model_find_file(model.get(), "tokenizer/words", &file)));
  char out[2];
  for (const uint64_t offset : {file.size - 1, ~uint64_t{0}}) {
    EXPECT_EQ(memx_model_read_file(model.get(), file.path, offset, 2, out), ERANGE);
  }
  EXPECT_EQ(memx_model_read_file(model.get(), file.path, 0, 2, nullptr), EINVAL);
  EXPECT_EQ(memx_model_metadata(model.get(), nullptr), EINVAL);
  EXPECT_EQ(memx_model_file_count(nullptr), 0U);
}

TEST_F(ModelFiles, AReplacedFileIsNeverMistakenForTheOriginal) {
  const OpenModel model = open_model(folder);
  for (const char* name : {"/model.safetensors", "/tokenizer/words"}) {
    write_file(dir / "new", "another");
    std::filesystem::rename(dir / "new", folder + name);
  }
  char first = 0;
  EXPECT_THAT(call(memx_model_read_file(model.get(), "tokenizer/words", 0, 1, &first)),
              FailsWith(EIO, "words: changed"));
  ASSERT_OK(call(memx_model_read_file(model.get(), "model.safetensors", 8, 1, &first)));
  EXPECT_EQ(first, '{');
}

}  // namespace
}  // namespace memx::test
