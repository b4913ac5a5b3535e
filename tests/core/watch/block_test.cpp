#include "core/watch/block.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>
#include <thread>

#include "core/checksum.h"
#include "tests/support/expect.h"

namespace memx::watch {
namespace {

using test::FailsWith;
using test::must;

constexpr char kName[] = "memx-block-test";

/// Every part of it tells `number`.
Figures figures_of(uint64_t number) {
  Figures figures;
  figures.totals.faults = figures.totals.omitted_areas = number;
  figures.areas.resize(number % (kMostAreas + 1));
  for (Area& area : figures.areas) area.size_bytes = number;
  return figures;
}

bool is_whole(const Figures& figures) {
  const uint64_t number = figures.totals.faults;
  return figures.totals.omitted_areas == number &&
         figures.areas.size() == number % (kMostAreas + 1) &&
         std::ranges::all_of(figures.areas, [&](const Area& a) { return a.size_bytes == number; });
}

class Block : public testing::Test {
 protected:
  Header& header() { return *reinterpret_cast<Header*>(block.bytes().data()); }

  sys::SharedBlock block = must(sys::SharedBlock::create(kName, kBlockSize));
  std::string path = sys::find_shared_blocks(::getpid(), kName).at(0);
  sys::File file = must(sys::open_shared_block(path, kName));
};

TEST_F(Block, GivesBackWhatWasLastWritten) {
  EXPECT_THAT(read_block(file), FailsWith(ENODATA, "not published"));
  for (const uint64_t number : {uint64_t{3}, uint64_t{kMostAreas}, uint64_t{0}}) {
    write_block(block.bytes(), figures_of(number));
    const Figures figures = must(read_block(file));
    EXPECT_EQ(figures.totals.faults, number);
    EXPECT_TRUE(is_whole(figures));
  }
}

TEST_F(Block, NoChangedBitGoesUnnoticed) {
  write_block(block.bytes(), figures_of(1));
  for (std::byte& byte : block.bytes().first(sizeof(Header) + header().size)) {
    byte ^= std::byte{0x10};
    ASSERT_FALSE(read_block(file).ok()) << &byte - block.bytes().data();
    byte ^= std::byte{0x10};
  }
  EXPECT_OK(read_block(file));
}

TEST_F(Block, TellsTornFromDamagedFromAnotherVersion) {
  write_block(block.bytes(), figures_of(1));
  const Header good = header();
  ++header().sequence;
  EXPECT_THAT(read_block(file), FailsWith(EAGAIN, "torn"));
  header() = good;
  header().size = UINT32_MAX;
  EXPECT_THAT(read_block(file), FailsWith(EIO, "cut short"));
  ++header().version;
  EXPECT_THAT(read_block(file), FailsWith(EPROTO, fmt::format("version {}", kVersion + 1)));
}

TEST_F(Block, RefusesImpossibleCountsUnderAGoodChecksum) {
  const std::function<void(Figures&)> spoilers[] = {
      [](Figures& f) { f.totals.bucket_count = kMostBuckets + 1; },
      [](Figures& f) { f.totals.placement_count = kMostNodes + 1; },
      [](Figures& f) { f.areas[0].cell_count = kMostCells + 1; },
      [](Figures& f) { std::memset(&f.areas[0].kind, 0x7f, sizeof(Area::Kind)); }};
  for (const auto& spoil : spoilers) {
    Figures figures = figures_of(1);
    spoil(figures);
    write_block(block.bytes(), figures);
    EXPECT_THAT(read_block(file), FailsWith(EIO, "out of range"));
  }
  for (const uint32_t size : {0U, uint32_t{sizeof(Totals) + 1}}) {
    header().size = size;
    header().checksum = checksum(block.bytes().subspan(sizeof(Header), size), header().sequence);
    EXPECT_THAT(read_block(file), FailsWith(EIO, "size is impossible"));
  }
}

TEST_F(Block, AReaderBesideABusyWriterGetsWholeFiguresOrHearsThatTheyAreTorn) {
  write_block(block.bytes(), figures_of(0));
  const std::jthread writer([&](const std::stop_token& stop) {
    for (uint64_t number = 1; !stop.stop_requested(); ++number) {
      write_block(block.bytes(), figures_of(number));
      if (number % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
  });
  for (uint64_t last = 0, changes = 0; changes < 200;) {
    const Result<Figures> figures = read_block(file);
    if (figures.status().code() == EAGAIN) continue;
    ASSERT_OK(figures);
    ASSERT_TRUE(is_whole(*figures));
    ASSERT_GE(figures->totals.faults, last);
    if (std::exchange(last, figures->totals.faults) != figures->totals.faults) ++changes;
  }
}

TEST_F(Block, IsReadOnlyPrivateAndNotInheritedByPrograms) {
  struct stat facts{};
  ASSERT_EQ(::fstat(file.fd(), &facts), 0);
  EXPECT_EQ(facts.st_mode & 0777, 0400U);

  // The owner's own descriptor, which is open for writing.
  const int fd = std::stoi(path.substr(path.rfind('/') + 1));
  EXPECT_EQ(::fcntl(fd, F_GETFD), FD_CLOEXEC);
  EXPECT_EQ(::pwrite(fd, "x", 1, 0), -1);
  EXPECT_EQ(::ftruncate(fd, 0), -1);
  EXPECT_EQ(::mmap(nullptr, kBlockSize, PROT_WRITE, MAP_SHARED, fd, 0), MAP_FAILED);
}

TEST_F(Block, IsFoundOnlyUnderItsWholeName) {
  EXPECT_THAT(must(sys::process_ids()), testing::Contains(::getpid()));
  EXPECT_THAT(sys::find_shared_blocks(::getpid(), "memx-block"), testing::IsEmpty());
  EXPECT_THAT(sys::open_shared_block("/proc/self/fd/2", kName), FailsWith(ENOENT, "gone"));
}

TEST(Text, KeepsTheEndOfALongNameInWholeCharacters) {
  EXPECT_EQ(Text<8>("12345678").view(), "12345678");
  EXPECT_EQ(Text<8>("/a/long/name").view(), "ong/name");
  EXPECT_EQ(Text<8>("模型模型").view(), "模型");
}

TEST(Cell, HasNoUntouchedShareWithoutUntouchedPages) {
  const Cell cell = Cell::of({.resident_bytes = 3, .pool_bytes = 2, .disk_bytes = 2}, 1);
  EXPECT_EQ(cell.pinned + cell.resident + cell.pool + cell.disk, Cell::kWhole);
  EXPECT_EQ(cell.pinned, Cell::kWhole / 7);
}

}  // namespace
}  // namespace memx::watch
