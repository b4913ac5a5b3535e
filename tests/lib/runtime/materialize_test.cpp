#include "tests/lib/runtime/fixture.h"

namespace memx::test {
namespace {

constexpr uint32_t kToFp16 = MEMX_MATERIALIZE_BF16_TO_FP16;
constexpr std::byte kUnwritten{0xee};

class Materialize : public RuntimeTest {
 protected:
  int range(const void* ptr, size_t offset, size_t length, MutableBytes dst, uint32_t flags = 0) {
    return memx_runtime_context_materialize_range(ctx, ptr, offset, length, dst.data(), dst.size(),
                                                  flags);
  }

  int tile(const memx_runtime_ws_tile_t& shape, MutableBytes dst, size_t stride = 0,
           uint32_t flags = 0) {
    return memx_runtime_context_materialize_tile(ctx, &shape, dst.data(), dst.size(), stride,
                                                 flags);
  }
};

TEST_F(Materialize, CopiesExactBytesAndLeavesPagesWhereTheyAre) {
  const Data data = bf16_weights(4 * kPage - 10, 1);
  std::byte* memory = sealed(data);
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, memory, kPage, 1, kHot), 0);
  const auto before = stats();
  Data out(4 * kPage, kUnwritten);
  ASSERT_EQ(range(memory, 7, out.size(), out), 0);
  Data expected(data.begin() + 7, data.end());
  expected.resize(out.size(), kUnwritten);
  EXPECT_TRUE(out == expected);
  EXPECT_EQ(residence(memory), "zRzz");
  EXPECT_EQ(stats().faults, before.faults);
  EXPECT_EQ(stats().prefetch_hits, before.prefetch_hits);

  EXPECT_THAT(range(memory, data.size() - 1, out.size() + 1, out), Refuses(EMSGSIZE, "fit"));
  EXPECT_EQ(range(memory, data.size(), 1, out), 0);
  EXPECT_EQ(range(memory, data.size() + 1, 1, out), EINVAL);
  EXPECT_EQ(range(memory, 0, 1, {}), EINVAL);
}

TEST_F(Materialize, SeesLaterWritesAndWritesIntoCompressedMemory) {
  Data data = compressible(3 * kPage, 2);
  std::byte* memory = sealed(data);
  std::byte* out = sealed(compressible(3 * kPage, 3));
  ASSERT_EQ(memx_runtime_trim(32, nullptr), 0);
  memory[kPage] = data[kPage] = ~data[kPage];
  ASSERT_EQ(range(memory, 0, data.size(), {out, data.size()}), 0);
  EXPECT_TRUE(holds(out, data));
}

TEST_F(Materialize, ConvertsBf16WhereverThePageIs) {
  const std::vector<uint16_t> from = {0x3880, 0x477f, 0x4780, 0x3300, 0x3301,
                                      0x33c0, 0x3420, 0x7fc0, 0xbf80, 0xff80};
  const std::vector<uint16_t> to = {0x0400, 0x7bf8, 0x7c00, 0x0000, 0x0001,
                                    0x0002, 0x0002, 0x7e00, 0xbc00, 0xfc00};
  std::vector<uint16_t> values(3 * kPage / 2);
  for (size_t i = 0; i < values.size(); ++i) values[i] = from[i % from.size()];
  const Bytes data = std::as_bytes(std::span(values));
  std::byte* memory = sealed(data);
  ASSERT_EQ(memx_runtime_context_update_tensor_flags_range(ctx, memory, 0, 1, kHot), 0);

  std::vector<uint16_t> out(values.size() - 1);
  const MutableBytes dst = std::as_writable_bytes(std::span(out));
  ASSERT_EQ(range(memory, 2, dst.size(), dst, kToFp16), 0);
  for (size_t i = 0; i < out.size(); ++i) ASSERT_EQ(out[i], to[(i + 1) % to.size()]) << i;
  ASSERT_EQ(tile(tile_of(memory, values.size() / 10, 10, 2, 8, 1), dst, 0, kToFp16), 0);
  EXPECT_EQ(std::ranges::count(std::span(out).first(values.size() / 10), 0xbc00),
            values.size() / 10);
  EXPECT_TRUE(holds(memory, data));

  EXPECT_THAT(range(memory, 1, 2, dst, kToFp16), Refuses(EINVAL, "even"));
  EXPECT_EQ(range(memory, 0, 3, dst, kToFp16), EINVAL);
  EXPECT_EQ(range(plain(3), 0, 4, dst, kToFp16), EINVAL);
  EXPECT_EQ(tile(tile_of(memory, 2, 5, 1, 0, 2), dst, 0, kToFp16), EINVAL);
}

TEST_F(Materialize, ATileFillsItsRowsAndNothingElse) {
  const Data data = bf16_weights(9 * kPage + 100, 4);
  std::byte* memory = sealed(data);
  // Rows that share pages, that skip pages, and that span several.
  for (const auto& [cols, count] :
       {std::pair<size_t, size_t>{50, 7}, {20000, 300}, {30000, 30000}}) {
    const size_t rows = data.size() / (cols * 2) + 3;
    const size_t width = std::min(count, cols - 11) * 2;
    const size_t stride = width + 5;
    Data out((rows - 1) * stride + width, kUnwritten);
    Data expected = out;
    for (size_t row = 0; row < rows; ++row) {
      const size_t start = (row * cols + 11) * 2;
      for (size_t i = 0; i < width && start + i < data.size(); ++i) {
        expected[row * stride + i] = data[start + i];
      }
    }
    const auto shape = tile_of(memory, rows, cols, 2, 11, count, MEMX_WS_FLAG_HOT);
    EXPECT_EQ(tile(shape, MutableBytes(out).first(out.size() - 1), stride), EMSGSIZE);
    ASSERT_EQ(tile(shape, out, stride), 0);
    EXPECT_TRUE(out == expected) << cols;
  }
  EXPECT_EQ(residence(memory), "zzzzzzzzzz");
}

TEST_F(Materialize, TileGeometryIsChecked) {
  std::byte* memory = plain(kPage);
  Data out(kPage);
  EXPECT_EQ(tile(tile_of(memory, 0, 8, 2, 0, 8), out), 0);
  EXPECT_EQ(tile(tile_of(memory, 8, 8, 2, 8, 1), out), EINVAL);
  EXPECT_EQ(tile(tile_of(memory, 8, 8, 2, 0, 8), out, 15), EINVAL);
  EXPECT_EQ(tile(tile_of(memory, 8, SIZE_MAX / 2, 4, 0, 8), out), EINVAL);
  EXPECT_EQ(tile(tile_of(memory, 3, 8, 2, 0, 8), out, SIZE_MAX / 2 + 1), EMSGSIZE);
  EXPECT_EQ(tile(tile_of(memory, 8, 8, 2, 0, 8), {}), EINVAL);
}

}  // namespace
}  // namespace memx::test
