#include "core/io/page_batch.h"

#include <rapidcheck.h>

#include <array>

#include "core/checksum.h"
#include "tests/support/expect.h"
#include "tests/support/weights.h"

namespace memx::test {
namespace {

class PageBatchTest : public ::testing::Test {
 protected:
  static constexpr size_t kFileSize = 600'001;

  Bytes contents_of(const sys::File* file) const { return contents_[file - files_.data()]; }

  Piece encoded(uint64_t page, uint64_t offset, uint32_t size, size_t file = 0) const {
    const uint64_t sum = page_checksum(Bytes(contents_[file]).subspan(offset, size));
    return {page, &files_[file], offset, size, 0, Codec::kLz4, sum};
  }

  Piece raw(uint64_t page, uint64_t offset, uint32_t size, uint32_t at) const {
    return {page, files_.data(), offset, size, at, Codec::kRaw, std::nullopt};
  }

  /// Delivers no more than each read says it needs.
  std::vector<std::byte> fill(const PageBatch& batch) const {
    std::vector<std::byte> buffer(batch.buffer_size());
    for (const Transfer& read : batch.reads(buffer)) {
      EXPECT_EQ(read.offset % kDiskBlock, 0);
      EXPECT_EQ((read.buffer.data() - buffer.data()) % kDiskBlock, 0);
      EXPECT_EQ(read.buffer.size(), round_up(read.needed, kDiskBlock));
      EXPECT_LE(read.offset + read.needed, kFileSize);
      std::ranges::copy(contents_of(read.file).subspan(read.offset, read.needed),
                        read.buffer.begin());
    }
    return buffer;
  }

  static size_t read_count(std::vector<Piece> pieces) {
    const PageBatch batch(std::move(pieces));
    std::vector<std::byte> buffer(batch.buffer_size());
    return batch.reads(buffer).size();
  }

  std::array<std::byte, kPageSize> scratch{};

 private:
  std::array<sys::File, 2> files_{sys::File({}, "first", true), sys::File({}, "second", true)};
  std::array<std::vector<std::byte>, 2> contents_{random_bytes(kFileSize, 1),
                                                  random_bytes(kFileSize, 2)};
};

TEST_F(PageBatchTest, AnyPiecesComeBackWithinTheBufferBound) {
  const auto within = [](size_t low, size_t end) {
    return *rc::gen::resize(100, rc::gen::inRange(low, end));
  };
  EXPECT_TRUE(rc::check([&] {
    std::vector<Piece> pieces;
    size_t bound = 0;
    for (size_t page = 0, count = within(0, 60); page < count; ++page) {
      const auto size = static_cast<uint32_t>(within(0, kPageSize + 1));
      pieces.push_back(encoded(page, within(0, kFileSize - size + 1), size, within(0, 2)));
      bound += size + 2 * kDiskBlock;
    }
    const PageBatch batch(pieces);
    RC_ASSERT(batch.buffer_size() <= bound);
    const std::vector<std::byte> buffer = fill(batch);
    for (const Piece& piece : pieces) {
      const EncodedPage page = must(batch.page(piece.page, buffer, scratch));
      RC_ASSERT(page.codec == Codec::kLz4);
      RC_ASSERT(std::ranges::equal(page.bytes,
                                   contents_of(piece.file).subspan(piece.offset, piece.size)));
    }
  }));
}

TEST_F(PageBatchTest, MergesNeighboursRepeatsAndSmallGaps) {
  EXPECT_EQ(read_count({}), 0);
  EXPECT_EQ(read_count({encoded(0, 9000, 9000), encoded(1, 0, 9000), encoded(2, 9000, 9000)}), 1);
  EXPECT_EQ(read_count({encoded(0, 0, 9000), encoded(1, 20'000, 9000)}), 1);
  EXPECT_EQ(read_count({encoded(0, 0, 9000), encoded(1, 100'000, 9000)}), 2);
  EXPECT_EQ(read_count({encoded(0, 0, 9000), encoded(1, 9000, 9000, 1)}), 2);
}

TEST_F(PageBatchTest, ASinglePieceIsNotCopied) {
  const PageBatch batch({raw(3, 100, 5000, 0)});
  const std::vector<std::byte> buffer = fill(batch);
  const EncodedPage page = must(batch.page(3, buffer, scratch));
  EXPECT_EQ(page.bytes.data(), buffer.data() + 100);
  EXPECT_EQ(page.bytes.size(), 5000);
  EXPECT_EQ(must(batch.page(2, buffer, scratch)).codec, Codec::kZero);
  EXPECT_EQ(must(batch.page(4, buffer, scratch)).codec, Codec::kZero);
}

TEST_F(PageBatchTest, GathersWithZerosBetween) {
  const std::vector<Piece> pieces = {raw(0, 300'000, 10, 0), raw(0, 7, 1000, 64),
                                     raw(1, 5, 9, 128)};
  const PageBatch batch(pieces);
  const std::vector<std::byte> buffer = fill(batch);
  for (const uint64_t page : {0, 1}) {
    std::vector<std::byte> expected(kPageSize);
    for (const Piece& piece : pieces) {
      if (piece.page != page) continue;
      std::ranges::copy(contents_of(piece.file).subspan(piece.offset, piece.size),
                        expected.begin() + piece.at);
    }
    scratch.fill(std::byte{0xff});
    EXPECT_TRUE(std::ranges::equal(must(batch.page(page, buffer, scratch)).bytes, expected));
  }
}

TEST_F(PageBatchTest, DamageFailsOnlyItsOwnPage) {
  const PageBatch batch({encoded(6, 0, 500), encoded(7, 500, 500)});
  std::vector<std::byte> buffer = fill(batch);
  buffer[999] ^= std::byte{1};
  EXPECT_OK(batch.page(6, buffer, scratch));
  EXPECT_THAT(batch.page(7, buffer, scratch), FailsWith(EIO, "first: page 7 is damaged"));
}

}  // namespace
}  // namespace memx::test
