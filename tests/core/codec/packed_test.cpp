#include "core/codec/packed.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <numeric>

#include "core/codec/effort.h"
#include "tests/core/codec/packed_pages.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

constexpr Hint kPacked{.element = Element::kBf16, .role = Role::kWeight, .packed = true};

/// Noise whose high bytes take 16 random values in turn, but for `strays` rarer ones.
Data page_with_strays(size_t blocks, size_t strays, std::mt19937_64& random) {
  std::array<uint8_t, 256> bytes;
  std::iota(bytes.begin(), bytes.end(), uint8_t{0});
  std::ranges::shuffle(bytes, random);
  std::vector<uint8_t> high(64 * blocks);
  for (size_t i = 0; i < high.size(); ++i) high[i] = bytes[i < strays ? 16 + i % 240 : i % 16];
  std::ranges::shuffle(high, random);
  return elements<uint16_t>([&](size_t i) { return high[i] << 8 | (1 + random() % 255); },
                            2 * high.size());
}

TEST(Packed, OnlyTheRarestHighBytesBecomeExceptions) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    std::mt19937_64 random(seed);
    const size_t blocks = 1 + random() % 128;
    const size_t strays = random() % (2 * blocks + 1);
    const Stored stored = round_trip(page_with_strays(blocks, strays, random), kPacked);
    RC_ASSERT(stored.codec == Codec::kPacked);
    RC_ASSERT(stored.bytes.size() == 96 * blocks + 18 + 3 * strays);
  }));
}

TEST(Packed, KeepsEveryBitPattern) {
  for (size_t first = 0; first < 0x10000; first += 0x1000) {
    const Data plain = elements<uint16_t>([&](size_t i) { return first + i * 7 % 0x1000; });
    EXPECT_EQ(round_trip(plain, kPacked).codec, Codec::kPacked) << first;
  }
}

TEST(Packed, TakesAnyLength) {
  const Data page = weight_page(Element::kBf16);
  for (size_t step = 0; step < 300; ++step) {
    EXPECT_NO_THROW(round_trip({page.data(), page.data() + step}, kPacked)) << step;
    for (const size_t size : {2000 + step, kPageSize - step}) {
      EXPECT_EQ(round_trip({page.data(), page.data() + size}, kPacked).codec, Codec::kPacked)
          << size;
    }
  }
}

TEST(Packed, WinsAtAnyEffort) {
  const Data page = weight_page(Element::kBf16);
  Hint hint = kPacked;
  hint.effort = kMaxEffort;
  EXPECT_EQ(round_trip(page, hint), round_trip(page, kPacked));
}

TEST(Packed, APageThatDoesNotSuitItGetsTheUsualCodec) {
  const auto is_usual = [](const Data& plain, Element element = Element::kBf16,
                           Role role = Role::kWeight) {
    return round_trip(plain, {.element = element, .role = role, .packed = true}) ==
           round_trip(plain, {element, role});
  };
  std::mt19937_64 random(1);
  const Data weights = weight_page(Element::kBf16);
  EXPECT_FALSE(is_usual(page_with_strays(128, 256, random)));
  EXPECT_TRUE(is_usual(page_with_strays(128, 257, random)));
  EXPECT_TRUE(is_usual(random_bytes(kPageSize, 1)));
  EXPECT_TRUE(is_usual(Data(kPageSize)));
  EXPECT_TRUE(is_usual(elements<uint16_t>([](size_t i) { return i % 100 == 0; }))) << "sparse";
  EXPECT_TRUE(is_usual({weights.begin(), weights.begin() + 100})) << "shorter than a block";
  EXPECT_TRUE(is_usual(weights, Element::kFp16));
  EXPECT_TRUE(is_usual(weights, Element::kBf16, Role::kUntyped));
}

TEST(Packed, DecodesAnyPageThatTheFormatAllows) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 10; ++round) {
      const InventedPage page = invent_packed_page(random);
      RC_ASSERT(decode_everywhere(page.stored) == page.plain);
    }
  }));
}

TEST(Packed, ParsingFindsThePartsInPlace) {
  std::mt19937_64 random(1);
  const Stored stored = round_trip(page_with_strays(10, 7, random), kPacked);
  const auto* start = reinterpret_cast<const uint8_t*>(stored.bytes.data());
  const codecs::PackedPage page =
      codecs::parse_packed({start, stored.bytes.size()}).value_or(codecs::PackedPage{});
  EXPECT_EQ(page.blocks, start);
  EXPECT_EQ(page.block_count, 10U);
  ASSERT_EQ(page.exception_count, 7U);
  EXPECT_EQ(codecs::exception_position(page.exceptions + 7 * codecs::kExceptionSize), 640U);
}

TEST(Packed, BrokenRulesAreRefused) {
  for (const BrokenPage& page : broken_packed_pages()) {
    EXPECT_TRUE(decode_everywhere(page.stored).empty()) << page.fault;
  }
}

TEST(Packed, DamageIsRefusedOrDecodedAlikeByAllKernels) {
  size_t refused = 0;
  size_t decoded = 0;
  EXPECT_TRUE(rc::check([&](uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int round = 0; round < 20; ++round) {
      const Stored damaged = damage_packed_page(invent_packed_page(random).stored, random);
      ++(decode_everywhere(damaged).empty() ? refused : decoded);
    }
  }));
  EXPECT_GT(refused, 300U);
  EXPECT_GT(decoded, 300U);
}

}  // namespace
}  // namespace memx::test
