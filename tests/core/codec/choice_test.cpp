#include <algorithm>
#include <set>

#include "core/codec/effort.h"
#include "tests/core/codec/pages.h"
#include "tests/support/expect.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

TEST(Choice, EachKindOfPageGetsItsCodec) {
  for (const Example& example : examples()) {
    SCOPED_TRACE(example.name);
    const Stored stored = round_trip(example.page, example.hint);
    EXPECT_STREQ(codec_name(stored.codec), codec_name(example.codec));
    EXPECT_LE(stored.bytes.size(), example.most);
  }
}

TEST(Choice, ExamplesReachEveryCodecAndFamily) {
  std::set<int> codecs;
  std::set<int> families;
  for (const Example& example : examples()) {
    codecs.insert(static_cast<int>(example.codec));
    families.insert(codec_family(example.codec));
  }
  for (int number = 0; number < 256; ++number) {
    EXPECT_EQ(codec_name(static_cast<Codec>(number)) != nullptr, codecs.contains(number)) << number;
  }
  EXPECT_THAT(families, testing::ElementsAre(0, 0x81, 0x82, 0x83, 0x84, 0x85, 0x86, 0x87));
}

TEST(Choice, OnlyTensorPagesReportAFamily) {
  for (const Example& example : examples()) {
    SCOPED_TRACE(example.name);
    const Element element = example.hint.element;
    EXPECT_EQ(codec_family(round_trip(example.page, {element, Role::kUntyped}).codec), 0);
    const Codec codec = round_trip(example.page, {element, Role::kOtherTensor}).codec;
    EXPECT_EQ(codec_family(codec) == 0, codec == Codec::kRaw || codec == Codec::kZero);
  }
}

TEST(Choice, EffortIsNeverLargerThanNone) {
  for (const Example& example : examples()) {
    const auto size_at = [&](uint8_t effort) {
      return round_trip(example.page, {example.hint.element, example.hint.role, effort})
          .bytes.size();
    };
    const size_t fast = size_at(0);
    for (const uint8_t effort : std::array<uint8_t, 4>{1, 6, 9, 255})
      EXPECT_LE(size_at(effort), fast) << example.name;
  }
}

TEST(Choice, OnlyTheHighestEffortTakesASmallGain) {
  const auto noise = random_bytes(kPageSize, 1);
  const Data page = elements<uint8_t>([&](size_t i) { return static_cast<int>(noise[i]) % 200; });
  EXPECT_EQ(round_trip(page, {Element::kBytes, Role::kWeight, 9}).codec, Codec::kRaw);
  EXPECT_EQ(round_trip(page, {Element::kBytes, Role::kWeight, kMaxEffort}).codec,
            Codec::kTensorZstd);
}

TEST(Choice, DensityAloneDecidesOnTheSparseList) {
  const auto with_nonzero = [](size_t count) {
    const Data page = elements<uint8_t>([=](size_t i) { return i < count; });
    return round_trip(page, {Element::kBytes, Role::kOtherTensor}).codec;
  };
  EXPECT_EQ(with_nonzero(kPageSize / 8), Codec::kSparse);
  EXPECT_NE(with_nonzero(kPageSize / 8 + 1), Codec::kSparse);
}

TEST(Choice, APageDoesNotDependOnTheOnesBefore) {
  Encoder used;
  for (const Example& example : examples()) {
    Encoder fresh;
    EXPECT_TRUE(std::ranges::equal(used.encode(example.page, example.hint).bytes,
                                   fresh.encode(example.page, example.hint).bytes))
        << example.name;
  }
}

}  // namespace
}  // namespace memx::test
