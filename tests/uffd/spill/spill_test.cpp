#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

#include "core/sys/unnamed_file.h"
#include "tests/support/seccomp.h"
#include "tests/uffd/spill/fixture.h"

namespace {
std::atomic<bool> plain_file_system = false;
}

// A file system with neither O_TMPFILE nor O_DIRECT, put in by the linker.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __real_open64(const char* path, int flags, ...);
extern "C" int __real_fcntl64(int fd, int command, ...);

extern "C" int __wrap_open64(const char* path, int flags, mode_t mode) {
  if (!plain_file_system || (flags & O_TMPFILE) != O_TMPFILE) {
    return __real_open64(path, flags, mode);
  }
  errno = EOPNOTSUPP;
  return -1;
}

extern "C" int __wrap_fcntl64(int fd, int command, long argument) {
  if (!plain_file_system || command != F_SETFL || (argument & O_DIRECT) == 0) {
    return __real_fcntl64(fd, command, argument);
  }
  errno = EINVAL;
  return -1;
}
// NOLINTEND(bugprone-reserved-identifier)

namespace memx::test {
namespace {

class SpillTest : public SpillFixture {
 protected:
  Piece piece_of(const Page& page) {
    return spill.piece(std::get<Pool::OnDisk>(lease_on(pool, page.id).place(0)), 0);
  }

  static struct stat facts_of(const sys::File& file) {
    struct stat facts{};
    EXPECT_EQ(::fstat(file.fd(), &facts), 0);
    return facts;
  }

  static uint64_t disk_use(const sys::File& file) { return facts_of(file).st_blocks * 512; }

  void expect_private(const sys::File& file) {
    EXPECT_EQ(facts_of(file).st_nlink, 0U);
    EXPECT_EQ(facts_of(file).st_mode & 0777, 0600U);
    EXPECT_EQ(::fcntl(file.fd(), F_GETFD), FD_CLOEXEC);
    EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
  }

  static bool has_ram_folder() {
    const Result<sys::File> file = sys::create_unnamed_file("/dev/shm", "probe");
    return file.ok() && sys::is_in_ram(*file);
  }
};

TEST_F(SpillTest, WritesTheOldestFirstAndEachPageOnce) {
  std::vector<Page> pages = put_pages(pool, 3 * kPagesPerFrame + 1);
  Page cached{9999};
  cached.put(pool, Pool::Kind::kCache);
  EXPECT_EQ(must(spill.write_oldest(2)), 2U);
  EXPECT_TRUE(info_of(pool, pages[2 * kPagesPerFrame - 1].id).spilled);
  EXPECT_FALSE(info_of(pool, pages[2 * kPagesPerFrame].id).spilled);
  EXPECT_EQ(must(spill.write_oldest(8)), 1U);
  EXPECT_FALSE(info_of(pool, pages.back().id).spilled) << "the open segment goes last";
  EXPECT_EQ(must(spill.write_oldest(8)), 1U);
  EXPECT_EQ(must(spill.write_oldest(8)), 0U);

  EXPECT_OK(check(pages));
  EXPECT_FALSE(info_of(pool, cached.id).spilled);
  EXPECT_EQ(source.held, 1U);
  EXPECT_EQ(spill.bytes_written(), pages.size() * kPageSize);
  EXPECT_EQ(pool.stats().spilled_bytes, pages.size() * kPageSize);
  expect_private(*piece_of(pages[0]).file);
}

TEST_F(SpillTest, WorksWithoutTmpfileAndDirectIo) {
  const std::vector<Page> pages = put_pages(pool, 100, 5000);
  plain_file_system = true;
  EXPECT_OK(spill.set_directory(dir.path()));
  plain_file_system = false;
  EXPECT_OK(spill.write_oldest(1));
  EXPECT_FALSE(piece_of(pages[0]).file->direct());
  expect_private(*piece_of(pages[0]).file);
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, CompactsSparseSegmentsInsteadOfWritingThem) {
  std::vector<Page> pages = put_pages(pool, 4 * kPagesPerFrame);
  release_if(pool, pages, [](uint64_t seed) { return seed % 8 != 0; });
  EXPECT_EQ(must(spill.write_oldest(4)), 3U);
  EXPECT_EQ(spill.bytes_written(), 0U);
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, DiskUseFollowsLiveBytes) {
  std::vector<Page> pages = put_pages(pool, 4 * kPagesPerFrame);
  ASSERT_EQ(must(spill.write_oldest(4)) + must(spill.write_oldest(4)), 4U);
  const sys::File& file = *piece_of(pages[0]).file;
  EXPECT_GE(disk_use(file), 4 * kFrameSize);
  EXPECT_FALSE(pool.has_dead_disk_space());

  release_if(pool, pages, [](uint64_t seed) { return seed % 16 != 3; });
  EXPECT_TRUE(pool.has_dead_disk_space());
  spill.release_dead_space();
  EXPECT_FALSE(pool.has_dead_disk_space());
  EXPECT_LE(disk_use(file), 2 * pages.size() * kPageSize);
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, ReusesAnExtentOnlyAfterItsLastLease) {
  const auto spill_one = [&](uint64_t seed) {
    const Page page = put_pages(pool, 1, kPageSize, seed)[0];
    EXPECT_EQ(must(spill.write_oldest(1)), 1U);
    return page;
  };
  const Page first = spill_one(1);
  {
    const Pool::Lease lease = lease_on(pool, first.id);
    release(pool, first.id);
    spill.release_dead_space();
    EXPECT_EQ(piece_of(spill_one(2)).offset, kFrameSize);
    EXPECT_OK(check(first, lease));
  }
  EXPECT_EQ(piece_of(spill_one(3)).offset, 0U);
}

TEST_F(SpillTest, ALeaseKeepsSpilledMemory) {
  const Page page = put_pages(pool, 1)[0];
  {
    const Pool::Lease lease = lease_on(pool, page.id);
    EXPECT_EQ(must(spill.write_oldest(1)), 1U);
    EXPECT_EQ(pool.stats().owned_segment_bytes, kFrameSize);
    EXPECT_OK(check(page, lease));
  }
  EXPECT_EQ(source.held, 0U);
}

TEST_F(SpillTest, ALeaseCountsSpilledPagesAndNotTheirSegments) {
  const std::vector<BlobId> ids = ids_of(put_pages(pool, 3 * kPagesPerFrame));
  ASSERT_EQ(must(spill.write_oldest(2)), 2U);
  EXPECT_EQ(pool.open(ids, {1, 0, 200}).size(), 200U);
  EXPECT_EQ(pool.open(ids, {1, 0, 2 * kPagesPerFrame}).size(), ids.size());
}

TEST_F(SpillTest, AFailedWriteKeepsThePagesInMemory) {
  const std::vector<Page> pages = put_pages(pool, 300);
  for (const int code : {ENOSPC, EIO}) {
    engine.write_error = code;
    const Result<size_t> result = spill.write_oldest(2);
    EXPECT_THAT(result, FailsWith(code, dir.path()));
    EXPECT_THAT(result, FailsWith(code, "MEMX_SPILL_DIR"));
    EXPECT_EQ(pool.spillable_segments(), 3U);
    EXPECT_EQ(spill.bytes_written(), 0U);
    EXPECT_OK(check(pages));
  }
  engine.write_error = 0;
  EXPECT_EQ(must(spill.write_oldest(2)), 2U);
  EXPECT_EQ(piece_of(pages[0]).offset, 0U);
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, TheOpenSegmentStaysUsableAfterAFailure) {
  source.limit = 1;
  put_pages(pool, 1);
  engine.write_error = ENOSPC;
  EXPECT_FALSE(spill.write_oldest(1).ok());
  EXPECT_TRUE(Page{1}.put(pool));
}

TEST_F(SpillTest, FillsTheFileSizeLimitAndSurvivesIt) {
  const std::vector<Page> pages = put_pages(pool, 4 * kPagesPerFrame);
  rlimit old{};
  ASSERT_EQ(::getrlimit(RLIMIT_FSIZE, &old), 0);
  const rlimit tight{3 * kMiB, old.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &tight), 0);
  const Result<size_t> first = spill.write_oldest(3);
  const Result<size_t> second = spill.write_oldest(3);
  ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &old), 0);
  EXPECT_EQ(must(first), 1U);
  EXPECT_THAT(second, FailsWith(EFBIG, "ulimit -f"));
  EXPECT_LT(disk_use(*piece_of(pages[0]).file), 3 * kMiB);
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, ADamagedPageIsAnError) {
  const std::vector<Page> pages = put_pages(pool, 2);
  ASSERT_OK(spill.write_oldest(1));
  const Piece piece = piece_of(pages[1]);
  const sys::Mapping block = must(sys::Mapping::create(kDiskBlock));
  ASSERT_OK(piece.file->read(piece.offset, block.bytes().first(kDiskBlock)));
  block.data()[100] ^= std::byte{4};
  ASSERT_OK(piece.file->write(piece.offset, block.bytes().first(kDiskBlock)));
  EXPECT_THAT(check({pages[1]}), FailsWith(EIO, dir.path()));
  EXPECT_OK(check({pages[0]}));
}

TEST_F(SpillTest, TheFolderChangesOnlyWhileTheFileIsEmpty) {
  const ScratchDir other;
  EXPECT_THAT(spill.set_directory(dir / "missing"), FailsWith(ENOENT, dir / "missing"));
  const Page page = put_pages(pool, 1)[0];
  ASSERT_OK(spill.write_oldest(1));
  EXPECT_THAT(spill.set_directory(other.path()), FailsWith(EBUSY, dir.path()));
  release(pool, page.id);
  ASSERT_OK(spill.set_directory(other.path()));

  const std::vector<Page> pages = put_pages(pool, 1);
  ASSERT_EQ(must(spill.write_oldest(1)), 1U);
  EXPECT_THAT(piece_of(pages[0]).file->path(), testing::EndsWith(other.path()));
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, NeedsNeitherTheFolderNorADescriptorLaterAndNorDoesAChild) {
  const std::vector<Page> pages = put_pages(pool, 2 * kPagesPerFrame);
  ASSERT_EQ(must(spill.write_oldest(1)), 1U);
  spill.before_fork();
  expect_in_child([&] {
    spill.after_fork_in_child();
    engine.restart_in_child();
    std::filesystem::remove(dir.path());
    const rlimit none{3, 3};
    ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
    ASSERT_EQ(must(spill.write_oldest(1)), 1U);
    EXPECT_NE(piece_of(pages.back()).file, piece_of(pages.front()).file);
    EXPECT_OK(check(pages));
  });
  spill.after_fork_in_parent();
  EXPECT_EQ(must(spill.write_oldest(1)), 1U);
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, GoesOnInTheNextDefaultFolderAndComesBack) {
  const ScratchDir home;
  std::filesystem::create_directory(home / ".cache");
  expect_in_child([&] {
    ::setenv("TMPDIR", dir.path().c_str(), 1);
    ::setenv("HOME", home.path().c_str(), 1);
    engine.restart_in_child();
    ASSERT_OK(spill.set_directory(""));
    const rlimit one_segment{kFrameSize, RLIM_INFINITY};
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &one_segment), 0);
    std::vector<Page> pages = put_pages(pool, 4 * kPagesPerFrame);
    size_t first = 0;
    for (const std::string& folder : {dir.path(), std::string("/var/tmp"), home / ".cache"}) {
      ASSERT_EQ(must(spill.write_oldest(2)), 1U);
      EXPECT_THAT(piece_of(pages[first]).file->path(), testing::EndsWith(" " + folder));
      first += kPagesPerFrame;
    }
    const Status full = spill.write_oldest(1).status();
    EXPECT_THAT(full, FailsWith(EFBIG, dir.path()));
    EXPECT_THAT(full, FailsWith(EFBIG, home.path()));
    EXPECT_OK(check(pages));

    release_if(pool, pages, [](uint64_t seed) { return seed / kPagesPerFrame == 1; });
    ASSERT_EQ(must(spill.write_oldest(1)), 1U);
    EXPECT_THAT(piece_of(pages.back()).file->path(), testing::EndsWith(" /var/tmp"));
    EXPECT_OK(check(pages));
  });
}

TEST_F(SpillTest, ARelativeFolderSurvivesAChangeOfTheWorkingFolder) {
  const std::filesystem::path working = std::filesystem::current_path();
  std::filesystem::create_directory(dir / "relative");
  std::filesystem::current_path(dir.path());
  EXPECT_OK(spill.set_directory("relative"));
  std::filesystem::current_path(working);
  const std::vector<Page> pages = put_pages(pool, 1);
  ASSERT_EQ(must(spill.write_oldest(1)), 1U);
  EXPECT_THAT(piece_of(pages[0]).file->path(), testing::EndsWith("/relative"));
  EXPECT_OK(check(pages));
}

TEST_F(SpillTest, RefusesAFolderInRam) {
  if (!has_ram_folder()) GTEST_SKIP() << "/dev/shm is not a writable tmpfs";
  EXPECT_THAT(spill.set_directory("/dev/shm"), FailsWith(EINVAL, "/dev/shm: is in RAM"));
}

TEST_F(SpillTest, TheDefaultIsTheFirstFolderThatWorks) {
  const auto chosen_with = [&](const std::string& tmpdir) {
    ::setenv("TMPDIR", tmpdir.c_str(), 1);
    EXPECT_OK(spill.set_directory(""));
    const Page page = put_pages(pool, 1)[0];
    EXPECT_OK(spill.write_oldest(1));
    ::unsetenv("TMPDIR");
    std::string path = piece_of(page).file->path();
    release(pool, page.id);
    return path;
  };
  EXPECT_THAT(chosen_with(dir.path()), testing::EndsWith(dir.path()));
  EXPECT_THAT(chosen_with(dir / "missing"), testing::EndsWith(" /var/tmp"));
  if (has_ram_folder()) {
    EXPECT_THAT(chosen_with("/dev/shm"), testing::EndsWith(" /var/tmp"));
  }
}

}  // namespace
}  // namespace memx::test
