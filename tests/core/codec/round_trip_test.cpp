#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <random>

#include "core/codec/effort.h"
#include "tests/core/codec/pages.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

/// From 0 up to, but not including, `end`.
size_t pick(size_t end) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, end));
}

TEST(RoundTrip, EveryShortAndNearlyWholeLength) {
  for (const Element element :
       {Element::kFp8E4M3, Element::kFp16, Element::kBf16, Element::kFp32}) {
    const Data page = weight_page(element);
    for (size_t step = 0; step < 300; ++step) {
      for (const size_t size : {step, kPageSize - step}) {
        EXPECT_NO_THROW(round_trip({page.data(), page.data() + size}, {element, Role::kWeight}))
            << size;
      }
    }
  }
}

TEST(RoundTrip, AnyMixOfPagesUnderAnyHint) {
  const auto property = [] {
    const Data& base = examples()[pick(examples().size())].page;
    const Data& patch = examples()[pick(examples().size())].page;
    Data plain(base.data(), base.data() + pick(pick(2) == 0 ? 300 : kPageSize + 1));
    const size_t start = pick(plain.size() + 1);
    std::copy_n(patch.data(), pick(2) * pick(plain.size() - start + 1), plain.data() + start);

    Hint hint{static_cast<Element>(pick(7)), static_cast<Role>(pick(4))};
    hint.packed = pick(2) == 0;
    const size_t fast = round_trip(plain, hint).bytes.size();
    hint.effort = static_cast<uint8_t>(1 + pick(kMaxEffort));
    RC_ASSERT(round_trip(plain, hint).bytes.size() <= fast);
  };
  // RapidCheck stops after 100 cases with a fixed seed, too few for this many combinations.
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 15; ++round) property();
  }));
}

TEST(DamagedInput, IsRefusedOrDecodedAlikeByAllKernels) {
  std::mt19937_64 random(11);
  size_t refused = 0;
  for (const Example& example : examples()) {
    const Stored good = round_trip(example.page, example.hint);
    for (int round = 0; round < 200 && !good.bytes.empty(); ++round) {
      Stored damaged = good;
      // Headers and tier tables come first.
      const size_t reach = std::min(good.bytes.size(), round % 2 == 0 ? 48 : kPageSize);
      for (int flips = 0; flips <= round % 3; ++flips) {
        damaged.bytes[random() % reach] ^= static_cast<std::byte>(1 << random() % 8);
      }
      if (round % 16 == 0) damaged.codec = static_cast<Codec>(random() % 15);
      refused += decode_everywhere(damaged).empty();
    }
  }
  EXPECT_GT(refused, 1000U);
}

TEST(DamagedInput, AnyOtherLengthOfASelfDelimitingPageIsRefused) {
  for (const Example& example : examples()) {
    if (codec_family(example.codec) == 0 || example.codec == Codec::kSparse ||
        example.codec == Codec::kTensorLz4) {
      continue;
    }
    const Stored good = round_trip(example.page, example.hint);
    for (size_t size = 0; size < good.bytes.size(); size += 1 + size / 32) {
      const Stored cut{good.codec, {good.bytes.data(), good.bytes.data() + size}};
      ASSERT_TRUE(decode_everywhere(cut).empty()) << example.name << " cut to " << size;
    }
    Stored longer = good;
    longer.bytes.emplace_back();
    EXPECT_TRUE(decode_everywhere(longer).empty()) << example.name;
  }
}

TEST(DamagedInput, RandomBytesAreRefusedOrDecodedAlikeByAllKernels) {
  EXPECT_TRUE(rc::check([] {
    Data bytes = random_bytes(pick(pick(2) == 0 ? 64 : kPageSize + 100), pick(1 << 30));
    // Small numbers get past the first checks.
    const auto mask = static_cast<std::byte>(pick(2) == 0 ? 0xFF : 0x03);
    for (std::byte& byte : bytes) byte &= mask;
    for (uint8_t number = 0; number < 15; ++number) {
      const Data page = decode_everywhere({static_cast<Codec>(number), bytes});
      RC_ASSERT(page.empty() || bytes.size() <= kPageSize);
    }
  }));
}

}  // namespace
}  // namespace memx::test
