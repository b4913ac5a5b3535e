#include <rapidcheck.h>

#include "tests/capsule/models.h"

namespace memx::test {
namespace {

class Safetensors : public testing::Test {
 protected:
  Result<std::unique_ptr<Image>> open(const Buffer& file) {
    write_file(path, file);
    return open_image(path);
  }

  ScratchDir dir;
  const std::string path = dir / "model";
};

TEST_F(Safetensors, NamesFileAndCauseWhenItIsNoModel) {
  EXPECT_THAT(open_image(path), FailsWith(ENOENT, path));
  EXPECT_THAT(open({}), FailsWith(EIO, path + ": the file is empty"));
  for (const char* text : {"x", "12345678{ is a huge length"}) {
    write_file(path, text);
    EXPECT_THAT(open_image(path), FailsWith(EINVAL, path + ": not a safetensors file"));
  }
  write_file(path, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
  EXPECT_THAT(open_image(path), FailsWith(EINVAL, path + ": is a Git LFS pointer"));
}

TEST_F(Safetensors, GivesExpectedAndFoundSizeWhenTruncated) {
  Buffer file = Model{{{"w", "U8", {100}, Buffer(100)}}}.file();
  const size_t size = file.size();
  file.pop_back();
  EXPECT_THAT(open(file),
              FailsWith(EIO, fmt::format("at least {} bytes, found {}", size, size - 1)));
  file.resize(20);
  EXPECT_THAT(open(file), FailsWith(EIO, path + ": truncated"));
}

TEST_F(Safetensors, RefusesInconsistentHeaders) {
  const auto one = [](std::string_view shape, std::string_view offsets,
                      std::string_view name = "a") {
    return fmt::format(R"("{}":{{"dtype":"F16","shape":{},"data_offsets":{}}})", name, shape,
                       offsets);
  };
  const std::pair<std::string, const char*> cases[] = {
      {one("[2]", "[0,4]") + "," + one("[2]", "[2,6]", "b"), R"("b" overlaps "a")"},
      {one("[2]", "[0,4]") + "," + one("[2]", "[4,8]"), "listed twice"},
      {one("[3]", "[0,4]"), "has 4 bytes, but its shape and dtype need 6"},
      {one("[4294967296,4294967296]", "[0,0]"), "too large"},
      {one("[2]", "[4,0]"), "out of range"},
      {one("[2]", "[18446744073709551611,18446744073709551615]"), "out of range"},
      {one("[2]", "[4]"), "out of range"},
      {one("[2]", "[0,4,8]"), R"(invalid "data_offsets")"},
      {one("[2]", "[-4,0]"), R"(invalid "data_offsets")"},
      {one("[2.0]", "[0,4]"), R"(invalid "shape")"},
      {one("[[2]]", "[0,4]"), R"(invalid "shape")"},
      {one("2", "[0,4]"), R"(invalid "shape")"},
      {one("{}", "[0,2]"), R"(invalid "shape")"},
      {one(R"([2],"shape":[1])", "[0,4]"), R"("shape" twice)"},
      {R"("a":{"dtype":["F16"]})", R"(invalid "dtype")"},
      {R"("a":{"dtype":"F4","shape":[3],"data_offsets":[0,2]})", "inside a byte"},
      {R"("a":{"shape":[],"data_offsets":[0,4]})", R"(lacks "dtype")"},
      {R"("\u001b":[])", R"("\x1b" is not described)"},
      {one("[2]", "[0,4]") + ",", "not valid JSON"},
      {"}{", "not valid JSON"},
  };
  for (const auto& [members, cause] : cases) {
    const auto image = open(safetensors_file("{" + members + "}", 8));
    EXPECT_THAT(image, FailsWith(EINVAL, cause)) << members;
    EXPECT_THAT(image, FailsWith(EINVAL, path));
  }
}

TEST_F(Safetensors, PassesOverMetadataAndUnknownFields) {
  const std::string nested = std::string(100, '[') + std::string(100, ']');
  for (const std::string& other : {std::string("null"), nested, std::string(R"({"shape":[-1]})")}) {
    const auto image = must(open(safetensors_file(
        fmt::format(R"({{"__metadata__":{0},"a":{{"x":{0},"shape":[4],"y":{0},"dtype":"U8",)"
                    R"("data_offsets":[0,4],"z":{0}}}}})",
                    other),
        4)));
    ASSERT_EQ(image->tensors().size(), 1U);
    EXPECT_THAT(image->tensors()[0].shape, testing::ElementsAre(4));
  }
}

TEST_F(Safetensors, AMutatedHeaderIsRefusedOrReadable) {
  const Model model{{{"a", "BF16", {10, 900}, bf16_weights(18'000, 1)},
                     {"b", "NEW", {3}, random_bytes(21, 2), 9},
                     {"c", "F32", {0}, {}}}};
  const Buffer original = model.file();
  const auto header_size = static_cast<size_t>(original[0]) + 8;
  const auto letter =
      rc::gen::elementOf(std::string("0123456789012345678901234-,[]{}\"e\0\xff", 35));
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 10; ++round) {
      Buffer file = original;
      const size_t at = *rc::gen::resize(100, rc::gen::inRange<size_t>(0, header_size));
      file[at] = static_cast<std::byte>(*letter);
      if (const auto image = open(file); image.ok()) {
        read_image(**image);
      } else {
        RC_ASSERT(image.status().message().starts_with(path));
      }
    }
    RC_ASSERT(!HasFailure());
  }));
}

}  // namespace
}  // namespace memx::test
