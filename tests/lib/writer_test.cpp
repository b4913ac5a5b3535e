// The calls of memx/capsule_writer.h.
#include <filesystem>

#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

class Writer : public ::testing::Test {
 protected:
  void SetUp() override {
    write_file(path, "the old file");
    ASSERT_OK(call(memx_writer_open(path.c_str(), &writer)));
  }
  void TearDown() override { memx_writer_close(writer); }

  Status add(const char* name, Bytes bytes, uint64_t count) {
    auto tensor = sized<memx_tensor_info_t>();
    tensor.name = name;
    tensor.dtype = "BF16";
    tensor.rank = 1;
    tensor.shape = &count;
    tensor.data = const_cast<std::byte*>(bytes.data());
    tensor.size = bytes.size();
    return call(memx_writer_add(writer, &tensor));
  }

  void expect_only_the_old_file() {
    memx_writer_close(std::exchange(writer, nullptr));
    EXPECT_EQ(read_file(path).size(), std::strlen("the old file"));
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir / "."), {}), 1);
  }

  ScratchDir dir;
  const std::string path = dir / "state.memx";
  memx_writer_t* writer = nullptr;
};

TEST_F(Writer, TakesTensorsOfAnySizeAlsoFromManagedMemory) {
  const OpenModel source = open_model(sample().capsule);
  const Bytes large = tensor_bytes(source, "large");
  const std::map<std::string, size_t> sizes{
      {"a", 2}, {"b", 0}, {"c", kPageSize}, {"d", 3 * kMiB + 2}, {"e", 0}};
  for (const auto& [name, size] : sizes) ASSERT_OK(add(name.c_str(), large.first(size), size / 2));
  ASSERT_OK(call(memx_writer_finish(writer)));
  EXPECT_LT(read_file(path).size(), 3 * kMiB * 3 / 4);

  const OpenModel written = open_model(path);
  EXPECT_EQ(memx_model_tensor_count(written.get()), sizes.size());
  for (const auto& [name, size] : sizes) {
    EXPECT_TRUE(same(tensor_bytes(written, name.c_str()), large.first(size))) << name;
  }
  EXPECT_THAT(add("late", {}, 0), FailsWith(EINVAL, "has finished"));
  EXPECT_EQ(memx_writer_finish(writer), EINVAL);
}

TEST_F(Writer, ChangesNothingUntilItHasFinished) {
  ASSERT_OK(add("a", sample().small, 50));
  expect_only_the_old_file();
}

TEST_F(Writer, RefusesWhatNoCapsuleCanHold) {
  EXPECT_THAT(add("a", sample().small, 51), FailsWith(EINVAL, "\"a\""));
  EXPECT_THAT(add(nullptr, sample().small, 50), FailsWith(EINVAL, "`name` is null"));
  EXPECT_EQ(memx_writer_add(writer, nullptr), EINVAL);
  for (int twice = 0; twice < 2; ++twice) ASSERT_OK(add("a", sample().small, 50));
  EXPECT_THAT(call(memx_writer_finish(writer)), FailsWith(EINVAL, "\"a\""));
  expect_only_the_old_file();
  EXPECT_EQ(memx_writer_open((dir / "absent/file").c_str(), &writer), ENOENT);
  EXPECT_EQ(writer, nullptr);
}

}  // namespace
}  // namespace memx::test
