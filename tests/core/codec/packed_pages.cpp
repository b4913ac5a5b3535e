#include "tests/core/codec/packed_pages.h"

#include <algorithm>
#include <numeric>

#include "tests/support/weights.h"

namespace memx::test {
namespace {

void append_number(Data& bytes, size_t number) {
  bytes.push_back(static_cast<std::byte>(number));
  bytes.push_back(static_cast<std::byte>(number >> 8));
}

/// Random blocks, table and high bytes, whether or not the other arguments agree with them.
Stored assemble(size_t blocks, const std::vector<size_t>& positions, size_t count,
                uint64_t seed = 1) {
  Data bytes = random_bytes(96 * blocks + 16, seed);
  const Data high_bytes = random_bytes(positions.size(), seed + 1);
  for (size_t i = 0; i < positions.size(); ++i) {
    append_number(bytes, positions[i]);
    bytes.push_back(high_bytes[i]);
  }
  append_number(bytes, count);
  return {Codec::kPacked, {bytes.begin(), bytes.end()}};
}

std::vector<size_t> positions_below(size_t end) {
  std::vector<size_t> positions(end);
  std::iota(positions.begin(), positions.end(), size_t{0});
  return positions;
}

}  // namespace

InventedPage invent_packed_page(std::mt19937_64& random) {
  const auto one_of = [&](std::array<size_t, 4> choices) { return choices[random() % 4]; };
  const size_t blocks = one_of({128, 1, 1 + random() % 4, 1 + random() % 128});
  const size_t count = 64 * blocks;
  const size_t most = std::min(count, (kPageSize - 96 * blocks - 18) / 3);
  std::vector<size_t> positions;
  std::ranges::sample(positions_below(count), std::back_inserter(positions),
                      static_cast<ptrdiff_t>(one_of({0, 1 + random() % 8, random() % most, most})),
                      random);

  InventedPage page{assemble(blocks, positions, count, random()), Data(kPageSize)};
  const Data& bytes = page.stored.bytes;
  const size_t table = 96 * blocks;
  for (size_t i = 0; i < count; ++i) {
    const size_t block = i / 64 * 96;
    const auto codes = static_cast<size_t>(bytes[block + i % 32]);
    page.plain[2 * i] = bytes[block + 32 + i % 64];
    page.plain[2 * i + 1] = bytes[table + (i % 64 < 32 ? codes % 16 : codes / 16)];
  }
  for (size_t i = 0; i < positions.size(); ++i) {
    page.plain[2 * positions[i] + 1] = bytes[table + 16 + 3 * i + 2];
  }
  return page;
}

Stored damage_packed_page(Stored page, std::mt19937_64& random) {
  Data& bytes = page.bytes;
  if (random() % 4 == 0) {
    bytes.resize(std::min(bytes.size() - 6 + random() % 13, kPageSize));
    bytes.shrink_to_fit();
    return page;
  }
  for (size_t flips = 1 + random() % 2; flips > 0; --flips) {
    const size_t reach = std::array<size_t, 3>{2, 32, bytes.size()}[random() % 3];
    bytes[bytes.size() - 1 - random() % reach] ^= static_cast<std::byte>(1 << random() % 8);
  }
  return page;
}

std::vector<BrokenPage> broken_packed_pages() {
  Stored partial_exception = assemble(1, {}, 64);
  partial_exception.bytes.insert(partial_exception.bytes.end() - 2, std::byte{0});
  std::vector<size_t> late_disorder = positions_below(1000);
  std::swap(late_disorder[700], late_disorder[701]);
  return {
      {"no bytes", {Codec::kPacked, {}}},
      {"one byte", {Codec::kPacked, {std::byte{64}}}},
      {"no values", assemble(0, {}, 0)},
      {"no values, but a block", assemble(1, {}, 0)},
      {"a partial block", assemble(1, {}, 65)},
      {"more values than a page has", assemble(129, {}, 129 * size_t{64})},
      {"a missing block", assemble(1, {}, 128)},
      {"a partial exception", partial_exception},
      {"a position that repeats", assemble(1, {5, 5}, 64)},
      {"positions that fall", assemble(2, {70, 5}, 128)},
      {"positions that fall late in a long list", assemble(128, late_disorder, 8192)},
      {"a position past the last value", assemble(1, {5, 64}, 64)},
  };
}

}  // namespace memx::test
