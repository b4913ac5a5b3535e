#include "capsule/view/use_order.h"

#include <gmock/gmock.h>

#include <random>

namespace memx::test {
namespace {

using testing::ElementsAre;

/// Back to back after a header, as in a file.
struct File {
  uint64_t add(std::string name, uint64_t bytes, std::vector<uint64_t> shape = {}) {
    tensors.push_back({std::move(name), "BF16", std::move(shape), size, bytes});
    return (std::exchange(size, size + bytes) + bytes / 2) / kPageSize;
  }
  UseOrder order() const { return {tensors, divide_up(size, kPageSize)}; }

  std::vector<Tensor> tensors;
  uint64_t size = 1000;
};

TEST(UseOrder, PutsTensorsInLayerOrderAndKnowsTheFramesThatAreNeededTwice) {
  File file;
  const uint64_t tenth = file.add("blk.10.ffn_up.weight", 5 * kMiB);
  const uint64_t down = file.add("blk.2.ffn_down.weight", 6 * kMiB);
  const uint64_t gate = file.add("blk.2.ffn_gate.weight", 6 * kMiB);
  const uint64_t up = file.add("blk.2.ffn_up.weight", 6 * kMiB);
  const UseOrder order = file.order();
  EXPECT_TRUE(std::ranges::is_sorted(std::array{gate, up, down, tenth}, {},
                                     [&](uint64_t page) { return order.place_of(page); }));
  std::vector<uint64_t> again;
  for (uint64_t frame = 0; frame < 12; ++frame) {
    if (order.is_needed_again(frame)) again.push_back(frame);
  }
  // Not the one between gate and up, which follow each other.
  EXPECT_THAT(again, ElementsAre(2, 5));
}

TEST(UseOrder, FollowsAnExpertThroughItsLayersStacks) {
  File file;
  file.size = 0;
  for (const char* name : {"blk.0.ffn_down_exps.weight", "blk.0.ffn_gate_exps.weight",
                           "blk.0.ffn_up_exps.weight", "blk.1.ffn_gate_exps.weight"}) {
    file.add(name, 4 * (2 * kFrameSize), {4, 1, 1});
  }
  const uint64_t router = file.add("blk.0.ffn_gate_inp.weight", kMiB);
  const UseOrder order = file.order();
  EXPECT_FALSE(order.is_in_expert(router));
  ASSERT_TRUE(order.is_in_expert(10 * kPagesPerFrame));
  EXPECT_THAT(order.rest_of_expert(10 * kPagesPerFrame), ElementsAre(10, 11, 18, 19, 2, 3));
  EXPECT_THAT(order.rest_of_expert(7 * kPagesPerFrame + 5), ElementsAre(7));
}

TEST(UseOrder, GivesEveryPageOfRandomFilesAPlaceInItsOwnFrame) {
  constexpr std::array kParts{"attn_norm", "attn_q", "ffn_down", "ffn_up", "ffn_up_exps"};
  std::mt19937_64 chance(7);
  for (int round = 0; round < 300; ++round) {
    File file;
    file.size = chance() % (3 * kMiB) >> chance() % 24;
    for (uint64_t count = 1 + chance() % 20; count-- > 0;) {
      file.add(fmt::format("blk.{}.{}.weight", chance() % 12, kParts[chance() % kParts.size()]),
               1 + (chance() % (8 * kMiB) >> chance() % 16), {1 + chance() % 5, 1, 1});
    }
    const UseOrder order = file.order();
    const uint64_t frames = divide_up(file.size, kFrameSize);
    ASSERT_TRUE(std::ranges::is_sorted(order.tensors(), {}, &PageRange::first));
    for (uint64_t page = 0; page < frames * kPagesPerFrame; ++page) {
      if (order.is_in_expert(page)) {
        const std::vector<uint32_t> rest = order.rest_of_expert(page);
        ASSERT_TRUE(std::ranges::all_of(rest, [&](uint32_t frame) { return frame < frames; }));
        continue;
      }
      const uint64_t place = order.place_of(page);
      ASSERT_LT(place, order.page_count());
      ASSERT_EQ(place % kPagesPerFrame, page % kPagesPerFrame);
      ASSERT_EQ(order.frame_at(static_cast<uint32_t>(place / kPagesPerFrame)),
                page / kPagesPerFrame);
    }
  }
}

}  // namespace
}  // namespace memx::test
