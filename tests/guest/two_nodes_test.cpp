// Memory goes to the node of the thread that uses it.
#include "tests/guest/nodes.h"

namespace memx::test {
namespace {

constexpr size_t kSize = 12 * kMiB;
constexpr Pattern kWeights = Pattern::weights(1);

class TwoNodes : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    ASSERT_EQ(memx_runtime_init(), 0) << memx_last_error();
    before_ = spread_of_process();
    ASSERT_EQ(counters().pool_bytes, 0U);
  }

  /// The pool has no public address, but with nothing resident it is what the process has gained.
  void expect_pool_here() const {
    // Stacks and malloc's arenas take a huge page now and then.
    constexpr int64_t kOtherMemory = 3 * kMiB;
    const Spread after = spread_of_process();
    const auto pool = static_cast<int64_t>(counters().pool_bytes);
    ASSERT_EQ(counters().resident_bytes, 0U);
    ASSERT_GT(pool, 2 * kOtherMemory);
    EXPECT_GT(after[here] - before_[here], pool - kOtherMemory);
    EXPECT_LT(after[there] - before_[there], kOtherMemory);
  }

  void expect_here(Bytes range, int64_t at_least) const {
    const Spread spread = spread_of(range);
    EXPECT_GE(spread[here], at_least);
    EXPECT_EQ(spread[there], 0);
  }

  const int here = GetParam();
  const int there = 1 - here;

 private:
  Spread before_{};
};

TEST_P(TwoNodes, NewPagesAndTheirPoolAreOnTheWritersNode) {
  const Allocation allocation(kSize, MEMX_TENSOR_FLAG_NO_COMPRESS);
  on_node(here, [&] {
    kWeights.fill(allocation.words());
    expect_here(std::as_bytes(allocation.words()), kSize);
    allocation.compress();
  });
  expect_pool_here();
}

TEST_P(TwoNodes, IdlePagesAreCompressedOnTheirOwnNode) {
  const Allocation allocation(kSize);
  on_node(here, [&] { kWeights.fill(allocation.words()); });
  ASSERT_TRUE(eventually([] { return counters().resident_bytes == 0; }));
  expect_pool_here();
}

TEST_P(TwoNodes, PagesComeBackOnTheReadersNode) {
  const Allocation allocation(kSize, MEMX_TENSOR_FLAG_NO_COMPRESS);
  const std::span<uint64_t> words = allocation.words();
  on_node(there, [&] {
    kWeights.fill(words);
    allocation.compress();
  });
  on_node(here, [&] {
    // Pages that have just come back may be swept again, so only some need to be there.
    for (size_t step = 0; step < 8; ++step) {
      const size_t index = step * 5 % 8 * (words.size() / 8);
      EXPECT_EQ(words[index], kWeights.at(index));
    }
    expect_here(std::as_bytes(words), kPageSize);
    EXPECT_EQ(kWeights.count_wrong(words), 0U);
    expect_here(std::as_bytes(words), kPageSize);
  });
}

TEST_P(TwoNodes, AModelAndItsPoolAreOnTheReadersNode) {
  const OpenModel model = open_model("/models/small.memx");
  on_node(here, [&] {
    expect_right_bytes(model, "/models/small.sums");
    for (size_t i = 0; i < memx_model_tensor_count(model.get()); ++i) {
      auto tensor = sized<memx_tensor_info_t>();
      ASSERT_OK(call(memx_model_tensor_at(model.get(), i, &tensor)));
      expect_here({static_cast<const std::byte*>(tensor.data), tensor.size},
                  static_cast<int64_t>(tensor.size));
    }
    EXPECT_OK(call(memx_model_sleep(model.get(), MEMX_SLEEP_POOL)));
  });
  expect_pool_here();
}

INSTANTIATE_TEST_SUITE_P(, TwoNodes, testing::Values(0, 1));

}  // namespace
}  // namespace memx::test
