#include "capsule/index_cache.h"

#include <cstring>
#include <deque>

#include "tests/support/expect.h"
#include "tests/support/scratch_dir.h"

namespace memx::test {
namespace {

using format::kBlockEntries;
using format::kBlockSize;

/// Makes up the index of zero pages, and ends a read only when it is told to.
class SlowDisk final : public IoEngine {
 public:
  explicit SlowDisk(const format::Header& header) : header_(header) {}

  Kind kind() const override { return Kind::kPread; }
  void submit(Direction, std::vector<Transfer> transfers, Completion done) override {
    under_way.emplace_back(transfers.at(0), std::move(done));
    ++reads;
  }

  void end_read(size_t position, const Status& status = {}) {
    const auto [transfer, done] = std::move(under_way.at(position));
    under_way.erase(under_way.begin() + static_cast<ptrdiff_t>(position));
    const Bytes entries = std::as_bytes(std::span(entries_));
    const uint64_t first =
        divide_up(left_after(transfer.offset, header_.index_offset()), kBlockSize);
    for (uint64_t block = first;; ++block) {
      const uint64_t at = header_.index_offset() + block * kBlockSize - transfer.offset;
      if (at + kBlockSize > transfer.needed) break;
      const uint64_t sum = format::block_checksum(header_, block, entries);
      std::memcpy(&transfer.buffer[at], entries.data(), entries.size());
      std::memcpy(&transfer.buffer[at + entries.size()], &sum, sizeof sum);
    }
    done(status);
  }

  std::deque<std::pair<Transfer, Completion>> under_way;
  size_t reads = 0;

 private:
  const format::Header& header_;
  const std::vector<format::Entry> entries_{kBlockEntries, {0, 0, 0, Codec::kZero}};
};

/// The index of a model of 700 GB. Its file is empty, so a read that blocked would fail.
class HugeIndex : public testing::Test {
 protected:
  static constexpr uint64_t kFrames = 700'000'000'000 / kFrameSize;

  static format::Header make_header() {
    format::Header header;
    header.image_pages = kFrames * kPagesPerFrame;
    header.file_size = header.index_offset() + format::index_size(header.image_pages);
    header.note_use(Codec::kZero);
    return header;
  }

  sys::File empty_file() const {
    write_file(dir / "empty", "");
    return must(sys::File::open(dir / "empty", sys::File::Caching::kBuffered));
  }

  /// Returns whether the frame's block was there. If not, `ready` counts its arrival.
  bool fetch(uint64_t frame) {
    cache.fetch({frame * kPagesPerFrame, 1}, fetches.emplace_back(disk, [this] { ++ready; }));
    return fetches.back().is_complete();
  }

  Status read(uint64_t frame) {
    format::Entry entry;
    return cache.read(frame * kPagesPerFrame, {&entry, 1});
  }

  ScratchDir dir;
  const sys::File file = empty_file();
  const format::Header header = make_header();
  SlowDisk disk{header};
  IndexCache cache{file, header, 4 * kMiB};
  std::deque<IndexFetch> fetches;
  size_t ready = 0;
};

TEST_F(HugeIndex, AStreamThatLooksAheadMissesOnlyOnceAndKeepsToTheCapacity) {
  size_t misses = 0;
  for (uint64_t frame = 0; frame < kFrames; frame += 8) {
    misses += fetch(frame) ? 0 : 1;
    fetch(frame + 32);
    while (!disk.under_way.empty()) disk.end_read(0);
    ASSERT_OK(read(frame));
    ASSERT_LE(cache.size(), 4 * kMiB);
    fetches.clear();
  }
  EXPECT_EQ(misses, 1U);
  EXPECT_EQ(disk.reads, divide_up(kFrames, 64));
}

TEST_F(HugeIndex, MissesAreReadTogetherAndEachWaitsOnlyForItsOwn) {
  for (const uint64_t frame : {0, 1, 1000, 2000}) EXPECT_FALSE(fetch(frame));
  ASSERT_EQ(disk.under_way.size(), 3U);
  disk.end_read(2);
  EXPECT_EQ(ready, 1U);
  EXPECT_OK(read(2000));
  disk.end_read(0);
  EXPECT_EQ(ready, 3U);

  disk.end_read(0, fail(EIO, "a bad sector"));
  EXPECT_EQ(ready, 4U);
  EXPECT_THAT(read(1000), FailsWith(EIO, "empty: truncated")) << "it is read again";
}

TEST_F(HugeIndex, ShrinksAtOnceButKeepsWhatIsInUse) {
  cache.set_capacity(64 * kMiB);
  for (uint64_t run = 0; run < 100; ++run) {
    fetch(run * 64);
    disk.end_read(0);
  }
  EXPECT_GT(cache.size(), 12 * kMiB);
  while (fetches.size() > 3) fetches.pop_back();
  cache.set_capacity(0);
  EXPECT_LT(cache.size(), 400 * kKiB);
  for (const uint64_t frame : {0, 64, 128}) EXPECT_OK(read(frame));
}

}  // namespace
}  // namespace memx::test
