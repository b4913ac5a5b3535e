// Where checks.sh has set vm.overcommit_memory=2, with less room than the large model takes.
#include <fmt/core.h>

#include <filesystem>

#include "core/sys/mapping_limits.h"
#include "tests/guest/fixtures.h"

namespace memx::test {
namespace {

constexpr const char* kModel = "/models/large.safetensors";

class StrictOvercommit : public testing::Test {
 protected:
  void SetUp() override {
    const sys::MappingLimit limit = sys::writable_limit().value_or(sys::MappingLimit{"", 0, 0});
    ASSERT_STREQ(limit.setting, "vm.overcommit_memory=2");
    ASSERT_LT(limit.room, size);
    fmt::print("note: room for {} MiB, and a model of {} MiB\n", limit.room / kMiB, size / kMiB);
  }

  const uint64_t size = round_down(std::filesystem::file_size(kModel), kFrameSize);
};

TEST_F(StrictOvercommit, AModelAndAHeapBeyondTheLimitWorkWithNoSettings) {
  const OpenModel model = open_model(kModel);
  expect_right_bytes(model, "/models/large.sums");
  const Allocation allocation(size);
  Pattern::noise(1).fill(allocation.words());
  EXPECT_EQ(Pattern::noise(1).count_wrong(allocation.words()), 0U);
  EXPECT_EQ(counters().overdrafts, 0U);
}

TEST_F(StrictOvercommit, UserfaultfdRefusesTheModelAndNamesTheSetting) {
  memx_model_t* model = nullptr;
  EXPECT_THAT(call(memx_model_open(kModel, 0, &model)),
              FailsWith(ENOMEM, "vm.overcommit_memory=2"));
  expect_right_bytes(open_model("/models/small.memx"), "/models/small.sums");
}

}  // namespace
}  // namespace memx::test
