#include "capsule/capsule_writer.h"
#include "core/checksum.h"
#include "tests/capsule/models.h"

namespace memx::test {
namespace {

format::Entry entry_of(uint64_t number) {
  return {number, 100, page_checksum(format::bytes_of(number)), Codec::kRaw};
}

TEST(DuplicateTable, KeepsTheFirstPagesAndTheLatest) {
  constexpr uint64_t kPages = 64 * kGiB / kPageSize;
  DuplicateTable table;
  for (uint64_t page = 0; page < kPages; ++page)
    ASSERT_EQ(table.find_or_add(entry_of(page)), nullptr);
  const auto share_found = [&](uint64_t first, uint64_t bytes) {
    double found = 0;
    for (uint64_t page = first; page < first + bytes / kPageSize; ++page) {
      const format::Entry* earlier = table.find_or_add(entry_of(page));
      if (earlier != nullptr && earlier->offset() == page) ++found;
    }
    return found * kPageSize / static_cast<double>(bytes);
  };
  EXPECT_GT(share_found(kPages - 256 * kMiB / kPageSize, 256 * kMiB), 0.99);
  EXPECT_GT(share_found(0, 3 * kGiB), 0.99);
  EXPECT_EQ(share_found(kPages / 2, kGiB), 0);
}

TEST(Duplicates, AreFoundOnTheDiskInTheBufferAndAcrossTheirBorder) {
  const ScratchDir dir;
  CapsuleWriter writer = must(CapsuleWriter::create(dir / "c", sys::Existing::kRefuse));
  writer.share_duplicates();
  const Buffer pages = random_bytes(100 * kPageSize, 1);
  for (int round = 0; round < 2; ++round) {
    for (size_t at = 0; at < pages.size(); at += kPageSize) {
      ASSERT_OK(writer.append({Codec::kRaw, Bytes(pages).subspan(at, kPageSize)}));
    }
  }
  ASSERT_OK(writer.finish());
  EXPECT_EQ(writer.duplicate_pages(), 100U);
  EXPECT_OK(verify_file(dir / "c"));
  Buffer twice = pages;
  twice.insert(twice.end(), pages.begin(), pages.end());
  EXPECT_TRUE(read_image(*must(open_image(dir / "c"))) == twice);
}

}  // namespace
}  // namespace memx::test
