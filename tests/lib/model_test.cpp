// The memx_model_* calls, through the shared library.
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <thread>

#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ModelTest : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(call(memx_set_budget(16 * kMiB))); }

  static Status try_open(const std::string& path, uint32_t flags = 0) {
    int other = 0;
    auto* model = reinterpret_cast<memx_model_t*>(&other);
    const Status status = call(memx_model_open(path.c_str(), flags, &model));
    EXPECT_EQ(model == nullptr, !status.ok());
    if (status.ok()) memx_model_close(model);
    return status;
  }

  ScratchDir dir;
};

TEST_F(ModelTest, ShowsEveryByteOfEitherKindOfFileWithinTheBudget) {
  for (const std::string& path : {sample().source, sample().capsule}) {
    const OpenModel model = open_model(path);
    for (int pass = 0; pass < 2; ++pass) {
      EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large));
      EXPECT_TRUE(same(tensor_bytes(model, "small"), sample().small));
      EXPECT_LE(counters().used_bytes, 16 * kMiB);
    }
  }
}

TEST_F(ModelTest, DescribesTensorsOfAnyRank) {
  write_safetensors(dir / "m", R"({
      "z": {"dtype": "U8", "shape": [1, 1, 1, 1, 1, 1, 1, 2, 3], "data_offsets": [0, 6]},
      "scalar": {"dtype": "F32", "shape": [], "data_offsets": [6, 10]},
      "empty": {"dtype": "BF16", "shape": [4, 0], "data_offsets": [10, 10]}})",
                    "abcdefwxyz");
  must(build_capsule(dir / "m", dir / "c"));
  for (const std::string& path : {dir / "m", dir / "c"}) {
    const OpenModel model = open_model(path);
    ASSERT_EQ(memx_model_tensor_count(model.get()), 3U);
    std::map<std::string, std::string> seen;
    const void* previous = nullptr;
    for (size_t i = 0; i < 3; ++i) {
      auto info = sized<memx_tensor_info_t>();
      auto by_name = sized<memx_tensor_info_t>();
      ASSERT_OK(call(memx_model_tensor_at(model.get(), i, &info)));
      ASSERT_OK(call(memx_model_find_tensor(model.get(), info.name, &by_name)));
      EXPECT_EQ(by_name.data, info.data);
      EXPECT_NE(info.data, nullptr);
      EXPECT_GE(info.data, std::exchange(previous, info.data));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(info.data) % 64, 0U);
      std::string& text = seen[info.name] = info.dtype;
      for (size_t axis = 0; axis < info.rank; ++axis) text += fmt::format(" {}", info.shape[axis]);
      text += ":" + std::string(static_cast<const char*>(info.data), info.size);
    }
    EXPECT_THAT(seen, ElementsAre(std::pair("empty", "BF16 4 0:"), std::pair("scalar", "F32:wxyz"),
                                  std::pair("z", "U8 1 1 1 1 1 1 1 2 3:abcdef")));
  }
}

TEST_F(ModelTest, AModelWithNoBytesWorks) {
  write_safetensors(dir / "m", R"({"e":{"dtype":"F32","shape":[0],"data_offsets":[0,0]}})", "");
  must(build_capsule(dir / "m", dir / "c"));
  for (const std::string& path : {dir / "m", dir / "c"}) {
    const OpenModel model = open_model(path);
    const Bytes empty = tensor_bytes(model, "e");
    EXPECT_NE(empty.data(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(empty.data()) % 64, 0U);
    EXPECT_OK(call(memx_model_prefetch(model.get(), empty.data(), 0)));
    EXPECT_OK(call(memx_model_hold(model.get(), empty.data(), 0)));
    EXPECT_OK(call(memx_model_release(model.get(), empty.data(), 0)));
    EXPECT_OK(call(memx_model_copy(model.get(), empty.data(), 0, nullptr)));
    EXPECT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));
    EXPECT_OK(call(memx_model_wake(model.get())));
  }
}

TEST_F(ModelTest, RefusesBadFilesAndFlagsByName) {
  EXPECT_THAT(try_open(dir / "missing"), FailsWith(ENOENT, dir / "missing"));
  write_file(dir / "text", "this is not a model of any kind");
  EXPECT_THAT(try_open(dir / "text"), FailsWith(EINVAL, dir / "text"));
  EXPECT_THAT(std::string(try_open(dir.path()).message()), HasSubstr(dir.path()));
  for (const std::string& path : {sample().source, sample().capsule}) {
    write_file(dir / "cut", Bytes(read_file(path)).first(kMiB));
    EXPECT_THAT(std::string(try_open(dir / "cut").message()), HasSubstr(dir / "cut"));
  }
  write_safetensors(dir / "nul", R"({"a\u0000b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})",
                    "x");
  EXPECT_THAT(try_open(dir / "nul"), FailsWith(EINVAL, dir / "nul"));
  EXPECT_THAT(try_open(sample().capsule, 7), FailsWith(EINVAL, "flags 0x6"));
}

TEST_F(ModelTest, RefusesNullsAndUnknownTensors) {
  const OpenModel open = open_model(sample().capsule);
  memx_model_t* model = open.get();
  void* data = nullptr;
  auto info = sized<memx_tensor_info_t>();
  EXPECT_OK(call(memx_model_data(model, "small", &data, nullptr)));
  for (const char* name : {"", "larg", "largest", "zz"}) {
    EXPECT_THAT(call(memx_model_data(model, name, &data, nullptr)),
                FailsWith(ENOENT, sample().capsule));
    EXPECT_EQ(memx_model_find_tensor(model, name, &info), ENOENT);
  }
  EXPECT_THAT(call(memx_model_tensor_at(model, 2, &info)), FailsWith(ERANGE, "has 2"));
  EXPECT_THAT(call(memx_model_sleep(model, 2)), FailsWith(EINVAL, "MEMX_SLEEP_POOL"));

  memx_model_t* out = nullptr;
  EXPECT_THAT(
      (std::vector{memx_model_open(nullptr, 0, &out), memx_model_open("x", 0, nullptr),
                   memx_model_data(nullptr, "small", &data, nullptr),
                   memx_model_data(model, nullptr, &data, nullptr),
                   memx_model_data(model, "small", nullptr, nullptr),
                   memx_model_tensor_at(nullptr, 0, &info), memx_model_tensor_at(model, 0, nullptr),
                   memx_model_find_tensor(nullptr, "small", &info),
                   memx_model_find_tensor(model, nullptr, &info),
                   memx_model_find_tensor(model, "small", nullptr),
                   memx_model_prefetch(nullptr, data, 1), memx_model_hold(nullptr, data, 1),
                   memx_model_release(nullptr, data, 1), memx_model_copy(nullptr, data, 1, &info),
                   memx_model_copy(model, data, 1, nullptr), memx_model_sleep(nullptr, 0),
                   memx_model_wake(nullptr)}),
      ::testing::Each(EINVAL));
  EXPECT_EQ(memx_model_tensor_count(nullptr), 0U);
  memx_model_close(nullptr);
}

TEST_F(ModelTest, FillsANewerCallersStructAndRefusesAnUnsizedOne) {
  const OpenModel model = open_model(sample().capsule);
  struct {
    memx_tensor_info_t info;
    uint64_t newer = 1;
    uint64_t beyond = 1;
  } grown{};
  for (const size_t size : {size_t{0}, sizeof grown.info - 1, SIZE_MAX}) {
    grown.info.struct_size = size;
    EXPECT_THAT(call(memx_model_tensor_at(model.get(), 0, &grown.info)),
                FailsWith(EINVAL, "struct_size"));
  }
  grown.info.struct_size = sizeof grown.info + sizeof grown.newer;
  ASSERT_OK(call(memx_model_find_tensor(model.get(), "small", &grown.info)));
  EXPECT_EQ(grown.info.struct_size, sizeof grown.info + sizeof grown.newer);
  EXPECT_EQ(grown.info.size, 100U);
  EXPECT_EQ(grown.newer, 0U);
  EXPECT_EQ(grown.beyond, 1U);
}

TEST_F(ModelTest, RefusesRangesOutsideTheModel) {
  const OpenModel model = open_model(sample().capsule);
  const OpenModel other = open_model(sample().capsule);
  auto first = sized<memx_tensor_info_t>();
  ASSERT_OK(call(memx_model_tensor_at(model.get(), 0, &first)));
  const auto start = reinterpret_cast<uintptr_t>(first.data);
  const auto foreign = reinterpret_cast<uintptr_t>(tensor_bytes(other, "small").data());
  const std::pair<uintptr_t, size_t> ranges[] = {{0, 1},
                                                 {start - 1, 2},
                                                 {start, 33 * kMiB},
                                                 {start + 33 * kMiB, 0},
                                                 {start + 8, -8UL},
                                                 {start, SIZE_MAX},
                                                 {UINTPTR_MAX, 2},
                                                 {foreign, 1}};
  for (const auto& [address, size] : ranges) {
    const auto* data = reinterpret_cast<const void*>(address);
    char out[2];
    const auto refused = FailsWith(EINVAL, "not inside this model");
    EXPECT_THAT(call(memx_model_prefetch(model.get(), data, size)), refused);
    EXPECT_THAT(call(memx_model_hold(model.get(), data, size)), refused);
    EXPECT_THAT(call(memx_model_release(model.get(), data, size)), refused);
    EXPECT_THAT(call(memx_model_copy(model.get(), data, size, out)), refused);
  }
}

TEST_F(ModelTest, CopiesWithoutMakingResident) {
  const OpenModel model = open_model(sample().capsule);
  const MutableBytes large = tensor_bytes(model, "large");
  const uint64_t resident = counters().resident_bytes;
  std::vector<std::byte> out(5 * kMiB + 3);
  ASSERT_OK(call(memx_model_copy(model.get(), &large[12345], out.size(), out.data())));
  EXPECT_TRUE(same(out, Bytes(sample().large).subspan(12345, out.size())));
  EXPECT_LE(counters().resident_bytes, resident);
  EXPECT_THAT(call(memx_model_copy(model.get(), &large[0], 10, &large[9])),
              FailsWith(EINVAL, "overlaps"));
}

TEST_F(ModelTest, PrefetchLoadsInTheBackground) {
  ASSERT_OK(call(memx_set_budget(64 * kMiB)));
  const OpenModel model = open_model(sample().capsule);
  const memx_counters_t before = counters();
  ASSERT_OK(call(memx_model_prefetch(model.get(), tensor_bytes(model, "large").data(), 4 * kMiB)));
  const auto loaded = [&] { return counters().resident_bytes >= before.resident_bytes + 4 * kMiB; };
  for (int i = 0; i < 3000 && !loaded(); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(loaded());
  EXPECT_EQ(counters().faults, before.faults);
}

TEST_F(ModelTest, HoldsNestAndSurviveEvictionAndServeSystemCalls) {
  const OpenModel model = open_model(sample().capsule);
  const Bytes large = tensor_bytes(model, "large");
  const Bytes part = large.subspan(3 * kMiB + 1, kMiB);
  for (int i = 0; i < 2; ++i)
    ASSERT_OK(call(memx_model_hold(model.get(), part.data(), part.size())));
  ASSERT_OK(call(memx_model_release(model.get(), part.data(), part.size())));
  EXPECT_GE(counters().held_bytes, kMiB);
  EXPECT_TRUE(same(large, sample().large));
  ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_DISK)));

  const uint64_t faults = counters().faults;
  const sys::Descriptor file(::open((dir / "out").c_str(), O_CREAT | O_WRONLY, 0600));
  ASSERT_EQ(::write(file.get(), part.data(), part.size()), std::ssize(part));
  EXPECT_EQ(counters().faults, faults);
  EXPECT_TRUE(same(read_file(dir / "out"), Bytes(sample().large).subspan(3 * kMiB + 1, kMiB)));

  ASSERT_OK(call(memx_model_release(model.get(), part.data(), part.size())));
  EXPECT_THAT(call(memx_model_release(model.get(), part.data(), part.size())),
              FailsWith(EINVAL, sample().capsule));
  EXPECT_THAT(call(memx_model_hold(model.get(), large.data(), large.size())),
              FailsWith(ENOMEM, sample().capsule));
  EXPECT_EQ(counters().held_bytes, 0U);
}

TEST_F(ModelTest, HoldsKeepTheBudgetUpUntilTheModelIsClosed) {
  ASSERT_OK(call(memx_set_budget(96 * kMiB)));
  OpenModel model = open_model(sample().capsule);
  const Bytes large = tensor_bytes(model, "large");
  ASSERT_OK(call(memx_model_hold(model.get(), large.data(), large.size())));
  EXPECT_EQ(memx_set_budget(16 * kMiB), EBUSY);
  EXPECT_EQ(counters().budget_bytes, 96 * kMiB);
  model.reset();
  EXPECT_EQ(counters().held_bytes, 0U);
  EXPECT_EQ(counters().managed_bytes, 0U);
  EXPECT_OK(call(memx_set_budget(16 * kMiB)));
}

TEST_F(ModelTest, WritesSurviveEvictionAndSleepAndLeaveTheFileAlone) {
  const OpenModel model = open_model(sample().source, MEMX_MODEL_WRITABLE);
  const MutableBytes large = tensor_bytes(model, "large");
  std::vector<std::byte> expected = sample().large;
  for (size_t at = 0; at < large.size(); at += 5000) large[at] = expected[at] = ~expected[at];
  EXPECT_TRUE(same(large, expected));

  for (const uint32_t depth : {MEMX_SLEEP_POOL, MEMX_SLEEP_DISK}) {
    ASSERT_OK(call(memx_model_sleep(model.get(), depth)));
    EXPECT_EQ(counters().resident_bytes, 0U);
    if (depth == MEMX_SLEEP_DISK) {
      EXPECT_LT(counters().used_bytes, 4 * kMiB);
      EXPECT_GT(counters().spilled_bytes, large.size() / 2);
      EXPECT_GE(counters().disk_written_bytes, counters().spilled_bytes);
    }
    std::vector<std::byte> copy(large.size());
    ASSERT_OK(call(memx_model_copy(model.get(), large.data(), large.size(), copy.data())));
    EXPECT_TRUE(same(copy, expected));
    ASSERT_OK(call(memx_model_wake(model.get())));
    EXPECT_TRUE(same(large, expected));
  }
  EXPECT_TRUE(same(tensor_bytes(open_model(sample().source), "large"), sample().large));
}

TEST_F(ModelTest, WakeBringsBackAModelThatFits) {
  ASSERT_OK(call(memx_set_budget(128 * kMiB)));
  const OpenModel model = open_model(sample().capsule);
  const Bytes large = tensor_bytes(model, "large");
  EXPECT_TRUE(same(large, sample().large));
  ASSERT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_POOL)));
  EXPECT_EQ(counters().resident_bytes, 0U);
  EXPECT_GT(counters().pool_bytes, large.size() / 2);
  ASSERT_OK(call(memx_model_wake(model.get())));
  EXPECT_GE(counters().resident_bytes, large.size());
  EXPECT_TRUE(same(large, sample().large));
}

TEST_F(ModelTest, OutlivesItsFilesName) {
  std::filesystem::copy_file(sample().capsule, dir / "gone");
  const OpenModel model = open_model(dir / "gone");
  std::filesystem::remove(dir / "gone");
  EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large));
}

TEST_F(ModelTest, CopyAndHoldReportDamage) {
  ASSERT_OK(call(memx_set_budget(128 * kMiB)));
  const std::string path = sample().damaged_capsule();
  const OpenModel model = open_model(path);
  const Bytes large = tensor_bytes(model, "large");
  std::vector<std::byte> out(large.size());
  EXPECT_THAT(call(memx_model_copy(model.get(), large.data(), large.size(), out.data())),
              FailsWith(EIO, path));
  EXPECT_THAT(call(memx_model_hold(model.get(), large.data(), large.size())), FailsWith(EIO, path));
  EXPECT_EQ(counters().held_bytes, 0U);
  EXPECT_TRUE(same(large.first(kMiB), Bytes(sample().large).first(kMiB)));
}

}  // namespace
}  // namespace memx::test
