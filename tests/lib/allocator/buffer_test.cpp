#include <array>
#include <numeric>

#include "tests/lib/allocator/fixtures.h"

// Buffers that were moved from are specified to be empty, and these tests check it.
// NOLINTBEGIN(bugprone-use-after-move)

namespace memx::test {
namespace {

using ::testing::ElementsAre;

// A second owner can neither be copied nor made from an address, and a temporary lends no span.
static_assert(!std::is_copy_constructible_v<Buffer<>> && !std::is_copy_assignable_v<Buffer<>>);
static_assert(!std::is_constructible_v<Buffer<>, std::byte*, size_t>);
static_assert(std::is_nothrow_move_constructible_v<Buffer<>>);
template <class Handle>
constexpr bool kLendsSpan = requires { std::declval<Handle>().span(); };
static_assert(kLendsSpan<Buffer<>&> && !kLendsSpan<Buffer<>>);

std::vector<int> counting(size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

class Buffers : public OnBackends {
 protected:
  Buffer<int> counted(size_t count) const {
    Buffer<int> buffer = allocator.allocate<int>(count);
    buffer.copy_from(counting(count));
    return buffer;
  }
  size_t live_blocks() const { return allocator.memory_info().live_blocks; }

  const Allocator allocator = make();
};
INSTANTIATE_TEST_SUITE_P(, Buffers, testing::Values("host", "managed", "device"), OnBackends::name);

TEST_P(Buffers, TheLastPartFreesTheBlock) {
  Buffer<int> whole = counted(6);
  Buffer<int> middle = whole.slice(2, 3);
  auto [front, back] = std::move(whole).split(4);
  EXPECT_TRUE(whole.empty());
  EXPECT_THAT(front.to_vector(), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(back.to_vector(), ElementsAre(4, 5));
  front = {};
  back = {};
  EXPECT_EQ(live_blocks(), 1U);
  EXPECT_THAT(middle.to_vector(), ElementsAre(2, 3, 4));
  middle = counted(1);
  EXPECT_EQ(live_blocks(), 1U);
}

TEST_P(Buffers, OutliveTheirAllocator) {
  const Buffer<int> buffer = make({.strategy = Strategy::kPooled}).allocate<int>(2);
  buffer.fill(5);
  EXPECT_THAT(buffer.to_vector(), ElementsAre(5, 5));
}

TEST_P(Buffers, SurviveAMoveOntoThemselves) {
  Buffer<int> buffer = counted(2);
  Buffer<int>& same = buffer;
  buffer = std::move(same);
  EXPECT_THAT(buffer.to_vector(), ElementsAre(0, 1));
}

TEST_P(Buffers, CutsAreChecked) {
  Buffer<int> buffer = counted(4);
  EXPECT_THROW((void)buffer.slice(5, 0), std::out_of_range);
  EXPECT_THROW((void)buffer.slice(2, 3), std::out_of_range);
  EXPECT_THROW((void)buffer.slice(2, SIZE_MAX), std::out_of_range);
  EXPECT_THROW((void)std::move(buffer).split(5), std::out_of_range);
  EXPECT_EQ(buffer.to_vector(), counting(4));
  EXPECT_TRUE(buffer.slice(4, 0).empty());
  EXPECT_EQ(buffer.slice(1, 2).alignment(), sizeof(int));
}

TEST_P(Buffers, MergeUndoesEverySplit) {
  for (size_t at = 0; at <= 3; ++at) {
    auto [front, back] = counted(3).split(at);
    front.merge(std::move(back));
    EXPECT_EQ(front.to_vector(), counting(3));
    EXPECT_TRUE(back.empty());
  }
  EXPECT_EQ(live_blocks(), 0U);
}

TEST_P(Buffers, OnlyNeighboursInOneBlockMerge) {
  auto [front, back] = counted(4).split(2);
  EXPECT_THROW(back.merge(std::move(front)), std::invalid_argument);
  EXPECT_THROW(front.merge(back.slice(1, 1)), std::invalid_argument);
  EXPECT_THAT(front.to_vector(), ElementsAre(0, 1));
  EXPECT_THAT(back.to_vector(), ElementsAre(2, 3));
}

TEST(Buffer, BlocksThatHappenToTouchDoNotMerge) {
  const Allocator allocator = allocator_of("managed");
  const auto pages = allocator.allocate_batch(std::vector<BlockRequest>(16, {kPageSize}));
  const auto first = std::ranges::adjacent_find(
      pages, [](const auto& a, const auto& b) { return a.data() + a.size() == b.data(); });
  ASSERT_NE(first, pages.end());
  EXPECT_FALSE(first[0].can_merge(first[1]));
}

TEST_P(Buffers, OverlapIsSharingAByte) {
  const Buffer<int> buffer = counted(4);
  const auto check = [&](size_t a, size_t a_end, size_t b, size_t b_end) {
    EXPECT_EQ(buffer.slice(a, a_end - a).overlaps(buffer.slice(b, b_end - b).as<char>()),
              std::max(a, b) < std::min(a_end, b_end));
  };
  for (size_t a = 0; a <= 4; ++a) {
    for (size_t b = 0; b <= 4; ++b) {
      for (size_t a_end = a; a_end <= 4; ++a_end) {
        for (size_t b_end = b; b_end <= 4; ++b_end) check(a, a_end, b, b_end);
      }
    }
  }
  EXPECT_FALSE(buffer.overlaps(counted(4)));
  for (size_t i = 0; i < 4; ++i) {
    EXPECT_EQ(buffer.slice(1, 2).contains(buffer.data() + i), i == 1 || i == 2);
  }
}

TEST_P(Buffers, ChangeTypeOnlyWhereTheBytesSuit) {
  Buffer<> bytes = counted(3).as<std::byte>();
  EXPECT_EQ(bytes.size(), 12U);
  EXPECT_THROW((void)bytes.slice(1, 4).as<int>(), std::invalid_argument);
  EXPECT_THROW((void)std::move(bytes).as<int64_t>(), std::invalid_argument);
  EXPECT_EQ(std::move(bytes).as<int>().to_vector(), counting(3));
  EXPECT_EQ(live_blocks(), 0U);
}

TEST_P(Buffers, FillWritesExactlyItsRange) {
  using Odd = std::array<char, 3>;
  for (const size_t count : {0, 1, 2, 7, 4096, 8192, 8193, 100001}) {
    const Buffer<Odd> buffer = allocator.allocate<Odd>(count + 2);
    std::vector<Odd> expected(count + 2);
    buffer.copy_from(expected);
    buffer.slice(1, count).fill({1, 2, 3});
    std::fill_n(expected.begin() + 1, count, Odd{1, 2, 3});
    EXPECT_TRUE(buffer.to_vector() == expected) << count;
  }
}

TEST_P(Buffers, CopyToEveryBackend) {
  constexpr size_t kCount = 700'001;
  const Buffer<int> source = counted(kCount);
  for (const Allocator& other :
       {allocator, allocator_of("host"), allocator_of("managed"), allocator_of("device")}) {
    const Buffer<int> target = other.allocate<int>(kCount);
    target.copy_from(source);
    EXPECT_TRUE(target.to_vector() == counting(kCount));
  }
}

TEST_P(Buffers, CopiesAreChecked) {
  const Buffer<int> buffer = counted(4);
  std::vector<int> three(3);
  EXPECT_THROW(buffer.copy_from(three), std::invalid_argument);
  EXPECT_THROW(buffer.copy_to(three), std::invalid_argument);
  EXPECT_THROW(buffer.copy_from(counted(5)), std::invalid_argument);
  EXPECT_THROW(buffer.slice(0, 2).copy_from(buffer.slice(1, 2)), std::invalid_argument);
  buffer.slice(0, 2).copy_from(buffer.slice(2, 2));
  EXPECT_THAT(buffer.to_vector(), ElementsAre(2, 3, 2, 3));
}

TEST_P(Buffers, LendASpanOnlyOfHostMemory) {
  const Buffer<int> buffer = counted(2);
  EXPECT_EQ(buffer.host_accessible(), GetParam() != "device");
  if (buffer.host_accessible()) {
    EXPECT_THAT(buffer.span(), ElementsAre(0, 1));
  } else {
    EXPECT_THROW((void)buffer.span(), std::logic_error);
  }
}

}  // namespace
}  // namespace memx::test

// NOLINTEND(bugprone-use-after-move)
