#include "uffd/memory/frame_slots.h"

#include "tests/support/expect.h"

namespace memx::test {
namespace {

// Spare pages count as the reserve, whichever node they are on.
TEST(FrameSlots, AtTheBudgetAnotherNodesSparePageMakesRoom) {
  const auto backend = must(FaultBackend::create(Settings::Faults::kSignalCopy));
  const Numa numa({{0, true, {0}, {10, 20}}, {1, true, {1}, {20, 10}}}, {0, 1});
  Budget budget;
  budget.set_limit(4 * kFrameSize);
  FrameSlots slots(*backend, numa, budget);
  std::array<std::byte*, 3> segments{};
  for (std::byte*& segment : segments) segment = slots.take_segment(Node{0});
  for (std::byte* segment : segments) slots.return_segment(segment, Node{0});

  for (const size_t spares_left : {3, 2, 1, 0}) {
    EXPECT_NE(slots.take_segment(Node{1}), nullptr);
    EXPECT_EQ(slots.spare_count(), spares_left);
  }
  EXPECT_EQ(budget.peak(), budget.limit());
}

}  // namespace
}  // namespace memx::test
