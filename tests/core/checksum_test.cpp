#include "core/checksum.h"

#include <gtest/gtest.h>
#include <xxhash.h>

#include <algorithm>
#include <random>
#include <vector>

#include "core/xxh3/widths.h"

namespace memx {
namespace {

TEST(Checksum, EveryWidthAgreesWithTheSystemsXxHash) {
  std::vector<std::byte> noise(kPageSize + 64);
  std::mt19937 random(1);
  std::ranges::generate(noise, [&] { return static_cast<std::byte>(random()); });
  // Vectors are used above 240 bytes, in stripes of 64 and blocks of 1024.
  for (const size_t size : {0, 1, 16, 128, 240, 241, 1023, 1024, 1025, 5000, 16384}) {
    for (const uint64_t seed : {0, 7}) {
      const Bytes data = Bytes(noise).subspan(size % 61, size);
      const uint64_t expected = XXH3_64bits_withSeed(data.data(), size, seed);
      EXPECT_EQ(checksum(data, seed), expected) << size;
      for (xxh3::Hash* hash : xxh3::supported_widths()) {
        EXPECT_EQ(hash(data.data(), size, seed), expected) << size;
      }
    }
  }
}

}  // namespace
}  // namespace memx
