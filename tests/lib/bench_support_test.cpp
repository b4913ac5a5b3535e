// The demo's figures and its check of the timed passes rest on these two.
#include <filesystem>

#include "bench/support/direct_reader.h"
#include "bench/support/read_bytes.h"
#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

TEST(BenchSupport, EveryByteCountsAtAnyLengthAndAlignment) {
  const std::vector<std::byte> bytes = random_bytes(600, 1);
  for (size_t size = 0; size < 550; ++size) {
    const Bytes part = Bytes(bytes).subspan(size % 37, size);
    uint64_t sum = 0;
    for (size_t i = 0; i < size; ++i) sum += std::to_integer<uint64_t>(part[i]) << (i % 8 * 8);
    EXPECT_EQ(bench::read_every_byte(part), sum) << size;
  }
}

TEST(BenchSupport, TheBaselineReadsToTheLastByte) {
  const ScratchDir dir;
  write_file(dir / "raw", random_bytes(19 * kMiB + 5, 2));
  bench::DirectReader reader = must(bench::DirectReader::open(dir / "raw"));
  EXPECT_OK(reader.pass());
  std::filesystem::resize_file(dir / "raw", reader.size() - 1);
  EXPECT_THAT(reader.pass(), FailsWith(EIO, dir / "raw"));
}

}  // namespace
}  // namespace memx::test
