#include "core/codec/packed.h"

#include <algorithm>
#include <functional>

#include "core/codec/sample.h"

namespace memx::codecs {
namespace {

constexpr size_t kPlainBlockSize = 2 * kBlock;
constexpr size_t kMostValues = kPageSize / 2;
/// Each exception costs its reader a mispredicted branch, and speed is what the form is for.
constexpr size_t kFewestValuesPerException = 32;

/// Puts the low bytes at `planes`, and the high bytes kMostValues further on.
void split_bytes(const Kernels& kernels, Octets plain, uint8_t* planes) {
  const size_t whole = plain.size() / kPlainBlockSize;
  kernels.split(Shape::kTwoBytes, plain.data(), whole, planes, kMostValues);
  if (const Octets rest = plain.subspan(whole * kPlainBlockSize); !rest.empty()) {
    std::array<uint8_t, kPlainBlockSize> last{};
    std::ranges::copy(rest, last.begin());
    kernels.split(Shape::kTwoBytes, last.data(), 1, planes + whole * kBlock, kMostValues);
  }
}

struct TableChoice {
  PackedTable table;
  size_t exceptions;
};

/// Counts every value: the last places go to bytes that are too rare for a sample to rank.
TableChoice choose_table(const Kernels& kernels, Octets high_bytes, Scratch& spare) {
  Histogram ranks = kernels.histogram(high_bytes.data(), high_bytes.size() / kBlock,
                                      commonest_values(kernels, high_bytes, 0xFF), spare.data());
  // The count times 256 plus the inverted byte, so that the lower byte wins a tie.
  for (uint32_t byte = 0; byte < ranks.size(); ++byte)
    ranks[byte] = ranks[byte] << 8 | (byte ^ 0xFF);
  TableChoice choice{{}, high_bytes.size()};
  std::ranges::partial_sort(ranks, ranks.begin() + choice.table.size(), std::greater());
  for (size_t code = 0; code < choice.table.size(); ++code) {
    choice.table[code] = static_cast<uint8_t>(~ranks[code]);
    choice.exceptions -= ranks[code] >> 8;
  }
  return choice;
}

}  // namespace

size_t packed_encode(const Kernels& kernels, Octets plain, Scratch& spare, Scratch& out) {
  const size_t blocks = divide_up(plain.size(), kPlainBlockSize);
  const size_t count = blocks * kBlock;
  split_bytes(kernels, plain, spare.data());
  const Octets high_bytes(&spare[kMostValues], count);
  const auto [table, exceptions] = choose_table(kernels, high_bytes, out);
  if (exceptions > count / kFewestValuesPerException) return kNoFit;

  uint8_t* list = std::ranges::copy(table, &out[blocks * kPackedBlockSize]).out;
  kernels.encode_packed(spare.data(), high_bytes.data(), blocks, table, out.data(), list);
  write_number(list + exceptions * kExceptionSize, static_cast<uint16_t>(count));
  return packed_size(blocks, exceptions);
}

std::optional<PackedPage> parse_packed(Octets encoded) {
  if (encoded.size() < packed_size(1, 0) || encoded.size() > kPageSize) return std::nullopt;
  const size_t count = read_number<uint16_t>(encoded.last<sizeof(uint16_t)>().data());
  if (count == 0 || count > kMostValues || count % kBlock != 0) return std::nullopt;
  const size_t blocks = count / kBlock;
  if (encoded.size() < packed_size(blocks, 0)) return std::nullopt;
  const size_t list_size = encoded.size() - packed_size(blocks, 0);
  if (list_size % kExceptionSize != 0) return std::nullopt;

  const uint8_t* table = &encoded[blocks * kPackedBlockSize];
  const uint8_t* list = table + sizeof(PackedTable);
  // The last exception is compared with the number of values.
  for (const uint8_t* at = list; at < list + list_size; at += kExceptionSize) {
    if (exception_position(at) >= exception_position(at + kExceptionSize)) return std::nullopt;
  }
  return PackedPage{encoded.data(), blocks, read_number<PackedTable>(table), list,
                    list_size / kExceptionSize};
}

size_t packed_decode(const Kernels& kernels, Octets encoded, uint8_t* out, bool streaming) {
  const std::optional<PackedPage> page = parse_packed(encoded);
  if (!page) return kNoFit;
  kernels.decode_packed(*page, out, streaming);
  return page->block_count * kPlainBlockSize;
}

}  // namespace memx::codecs
