#include <dirent.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include <fstream>
#include <set>
#include <thread>

#include "tests/run/fixture.h"

namespace memx::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

/// In a child, since the other tests need a parent in which memx has not been loaded.
class StandIn : public testing::Test {
 protected:
  static void run(const std::function<void()>& body) {
    run_sample();
    EXPECT_EQ(outcome_of(spawn([&] { EXPECT_NO_THROW(body()); })), 0);
  }

  static Bytes expected() { return run_sample().bytes; }
  static const char* capsule() { return run_sample().capsule.c_str(); }

  /// With a short file and an empty one.
  std::string pack_folder() const {
    fs::create_directories(dir / "source/sub");
    write_generated_model(dir / "source/model.safetensors", {{"w", 70'000}});
    write_file(dir / "source/config.json", "{}");
    write_file(dir / "source/sub/empty.txt", "");
    pack(dir / "source", dir / "folder.memx");
    return dir / "folder.memx";
  }

  ScratchDir dir;
};

TEST_F(StandIn, HasTheFilesSizeAndOneIdentityForEveryKindOfStat) {
  run([&] {
    const int fd = ::open(capsule(), O_RDONLY);
    std::array<struct stat, 5> found{};
    ASSERT_EQ(::stat(capsule(), &found[0]), 0);
    ASSERT_EQ(::lstat(capsule(), &found[1]), 0);
    ASSERT_EQ(::fstat(fd, &found[2]), 0);
    const int folder = ::open(run_sample().dir.path().c_str(), O_RDONLY);
    ASSERT_EQ(::fstatat(folder, "packed.memx", &found[3], 0), 0);
    ASSERT_EQ(::stat(fmt::format("/proc/self/fd/{}", fd).c_str(), &found[4]), 0);
    for (const struct stat& facts : found) {
      EXPECT_TRUE(S_ISREG(facts.st_mode));
      EXPECT_EQ(facts.st_size, std::ssize(expected()));
      EXPECT_GE(facts.st_blocks * 512, facts.st_size);
      EXPECT_EQ(facts.st_ino, found[0].st_ino);
    }
    for (const auto& [at, path] : {std::pair(fd, ""), std::pair(AT_FDCWD, capsule())}) {
      struct statx facts{};
      ASSERT_EQ(::statx(at, path, AT_EMPTY_PATH, STATX_SIZE, &facts), 0);
      EXPECT_EQ(facts.stx_size, expected().size());
      EXPECT_EQ(facts.stx_ino, found[0].st_ino);
    }
  });
}

TEST_F(StandIn, AgreesWithTheFileThroughRandomReadsAndSeeks) {
  run([&] {
    std::mt19937_64 chance(3);
    const auto below = [&](size_t limit) { return chance() % limit; };
    const auto open_both = [](const char* path) {
      return std::pair(::open(path, O_RDONLY), std::fopen(path, "rb"));
    };
    const std::array both{open_both(run_sample().source.c_str()), open_both(capsule())};
    for (int step = 0; step < 1500; ++step) {
      const size_t kind = below(8), size = below(kMiB >> below(20)), cut = below(size + 1);
      const int origin = std::array{SEEK_SET, SEEK_CUR, SEEK_END}[below(3)];
      const auto place = static_cast<off_t>(below(expected().size() + kMiB));
      const off_t jump = origin == SEEK_SET ? place : static_cast<off_t>(cut) - place / 64;
      const auto act = [&](int fd, FILE* stream) {
        std::vector<char> out(size);
        const std::array parts{iovec{out.data(), cut}, iovec{out.data() + cut, size - cut}};
        const std::array<std::function<long()>, 8> calls{
            [&] { return ::read(fd, out.data(), size); },
            [&] { return ::pread(fd, out.data(), size, place); },
            [&] { return ::readv(fd, parts.data(), 2); },
            [&] { return ::preadv(fd, parts.data(), 2, place); },
            [&] { return ::preadv2(fd, parts.data(), 2, -1, 0); },
            [&] { return ::lseek(fd, jump, origin); },
            [&] { return std::fread(out.data(), 1, size, stream); },
            [&] { return ::fseeko(stream, jump, origin); }};
        const long result = calls[kind]();
        return std::tuple(result, error_of(result), ::lseek(fd, 0, SEEK_CUR), ::ftello(stream),
                          out);
      };
      ASSERT_TRUE(std::apply(act, both[0]) == std::apply(act, both[1])) << step << ": " << kind;
    }
  });
}

TEST_F(StandIn, ServesStreamsAndTheirDescriptors) {
  run([&] {
    std::vector<char> bytes(expected().size());
    EXPECT_TRUE(std::ifstream(capsule(), std::ios::binary).read(bytes.data(), std::ssize(bytes)));
    EXPECT_TRUE(same(as_bytes(std::span(bytes)), expected()));
    std::ifstream whole(capsule(), std::ios::binary);
    std::streamsize total = 0;
    while (const std::streamsize count = whole.readsome(bytes.data(), kMiB)) total += count;
    EXPECT_EQ(total, std::ssize(expected()));

    FILE* stream = ::fdopen(::open(capsule(), O_RDONLY), "r");
    EXPECT_EQ(std::fgetc(stream), std::to_integer<int>(expected()[0]));
    const int fd = ::fileno(stream);
    EXPECT_TRUE(same({map(fd, kMiB, PROT_READ, MAP_SHARED), kMiB}, expected().first(kMiB)));
    EXPECT_EQ(std::fclose(stream), 0);
    EXPECT_EQ(error_of(::fcntl(fd, F_GETFD)), EBADF);
  });
}

TEST_F(StandIn, RefusesFreopenAndLeavesTheStreamAsItWas) {
  run([&] {
    FILE* stream = std::fopen(capsule(), "r");
    const std::string link = fmt::format("/dev/fd/{}", ::fileno(stream));
    EXPECT_EQ(std::freopen(capsule(), "r", stdin), nullptr);
    EXPECT_EQ(std::freopen(link.c_str(), "r", stdin), nullptr);
    EXPECT_EQ(std::freopen("/dev/null", "r", stream), nullptr);
    EXPECT_EQ(std::freopen(nullptr, "rb", stream), stream);
    EXPECT_EQ(std::fgetc(stream), std::to_integer<int>(expected()[0]));
    EXPECT_EQ(std::fclose(stream), 0);
  });
}

TEST_F(StandIn, HasNoBytesForAReaderThatGoesPastMemx) {
  run([&] {
    const rlimit no_files{0, 0};
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &no_files), 0);
    const std::string link = fmt::format("/proc/self/fd/{}", ::open(capsule(), O_RDONLY));
    const auto open_directly = [&] { return ::syscall(SYS_openat, 0, link.c_str(), O_RDONLY); };
    // Only root gets a descriptor.
    char byte = 0;
    EXPECT_LE(::syscall(SYS_read, open_directly(), &byte, 1), 0);
    if (::geteuid() == 0 && ::setuid(65534) == 0) ::prctl(PR_SET_DUMPABLE, 1);
    EXPECT_EQ(error_of(open_directly()), EACCES);
    EXPECT_TRUE(same(read_file(link), expected()));
    EXPECT_EQ(::eaccess(link.c_str(), R_OK), 0);
  });
}

TEST_F(StandIn, IsRefusedToAChildOfVforkAndStillServesItsParent) {
  run([&] {
    // NOLINTBEGIN(clang-analyzer-*,bugprone-unsafe-functions): what the program under test does.
    const pid_t child = ::vfork();
    if (child == 0) ::_exit(error_of(::open(capsule(), O_RDONLY)));
    // NOLINTEND(clang-analyzer-*,bugprone-unsafe-functions)
    EXPECT_EQ(outcome_of(child), ENOTSUP);
    EXPECT_TRUE(same(read_file(capsule()), expected()));
  });
}

TEST_F(StandIn, GivesThreadsThatShareItsPositionEachByteOnce) {
  run([&] {
    const int fd = ::open(capsule(), O_RDONLY);
    std::atomic<uint64_t> sum = 0;
    const auto add_up = [&](Bytes bytes) {
      uint64_t part = 0;
      for (const std::byte byte : bytes) part += std::to_integer<uint64_t>(byte) + 1;
      sum += part;
    };
    const auto work = [&] {
      std::vector<std::byte> buffer(300'000);
      for (ssize_t count; (count = ::read(fd, buffer.data(), buffer.size())) > 0;) {
        add_up(Bytes(buffer).first(count));
      }
    };
    std::thread other(work);
    work();
    other.join();
    const uint64_t read = sum.exchange(0);
    add_up(expected());
    EXPECT_EQ(read, sum);
    EXPECT_EQ(::lseek(fd, 0, SEEK_CUR), std::ssize(expected()));
  });
}

TEST_F(StandIn, FailsRatherThanGiveOtherBytes) {
  run([&] {
    const int fd = ::open(capsule(), O_RDONLY);
    char byte = 0;
    EXPECT_EQ(error_of(::syscall(SYS_read, fd, &byte, 1)), EBADF);
    EXPECT_EQ(error_of(::syscall(SYS_mmap, nullptr, 1, PROT_READ, MAP_PRIVATE, fd, 0)), EACCES);
    EXPECT_EQ(error_of(::write(fd, &byte, 1)), EBADF);
    const int out = ::open((dir / "out").c_str(), O_WRONLY | O_CREAT, 0600);
    EXPECT_EQ(error_of(::sendfile(out, fd, nullptr, 1)), EINVAL);
    EXPECT_EQ(error_of(::copy_file_range(fd, nullptr, out, nullptr, 1, 0)), EXDEV);
    EXPECT_EQ(::lseek(fd, kMiB, SEEK_DATA), off_t{kMiB});
    EXPECT_EQ(::lseek(fd, 0, SEEK_HOLE), std::ssize(expected()));
    EXPECT_TRUE(same(read_file(fmt::format("/dev/fd/{}", fd)), expected()));
  });
}

TEST_F(StandIn, TakesTheLowestNumberAndTheCallersFlags) {
  run([&] {
    ::close(STDIN_FILENO);
    errno = 0;
    EXPECT_EQ(::open(capsule(), O_RDONLY), STDIN_FILENO);
    EXPECT_EQ(errno, 0);
    EXPECT_EQ(::fcntl(STDIN_FILENO, F_GETFD), 0);
    EXPECT_EQ(::fcntl(::open(capsule(), O_RDONLY | O_CLOEXEC), F_GETFD), FD_CLOEXEC);
    const auto open_files = [] { return std::distance(fs::directory_iterator("/dev/fd"), {}); };
    const auto before = open_files();
    for (int turn = 0; turn < 100; ++turn) ::close(::open(capsule(), O_RDONLY));
    EXPECT_EQ(open_files(), before);
  });
}

TEST_F(StandIn, OutlastsAProgramThatClosesAllOtherDescriptors) {
  run([&] {
    ASSERT_EQ(::dup2(::open(capsule(), O_RDONLY), STDIN_FILENO), STDIN_FILENO);
    ::closefrom(STDERR_FILENO + 1);
    std::vector<std::byte> front(kMiB);
    ASSERT_EQ(::read(STDIN_FILENO, front.data(), kMiB), ssize_t{kMiB});
    EXPECT_TRUE(same(front, expected().first(kMiB)));
    const std::byte* model = map(STDIN_FILENO, kMiB, PROT_READ, MAP_SHARED);
    ::closefrom(STDERR_FILENO + 1);
    EXPECT_TRUE(same({model, kMiB}, front));
  });
}

TEST_F(StandIn, OfSeveralFilesIsAFolder) {
  const std::string folder = pack_folder();
  run([&] {
    EXPECT_TRUE(fs::is_directory(folder));
    EXPECT_TRUE(fs::is_directory(folder + "/sub/"));
    for (const char* name : {"config.json", "model.safetensors", "sub/./empty.txt"}) {
      const std::string path = fmt::format("{}/{}", folder, name);
      const std::vector<std::byte> source = read_file(dir / "source/" + name);
      EXPECT_EQ(read_file(path), source);
      EXPECT_EQ(::lseek(::open(path.c_str(), O_RDONLY), 0, SEEK_END), std::ssize(source));
      EXPECT_EQ(::access(path.c_str(), R_OK), 0);
      EXPECT_EQ(error_of(::access(path.c_str(), W_OK)), EACCES);
    }
    EXPECT_EQ(fs::canonical(folder + "/config.json"), fs::canonical(folder) / "config.json");
    EXPECT_EQ(error_of(::open((folder + "/absent").c_str(), O_RDONLY)), ENOENT);
    EXPECT_EQ(error_of(::open((folder + "/config.json").c_str(), O_RDWR)), ENOTDIR);
    EXPECT_EQ(error_of(::open(folder.c_str(), O_RDONLY)), EISDIR);

    std::set<std::string> names;
    DIR* listing = ::opendir(folder.c_str());
    ASSERT_NE(listing, nullptr);
    while (const dirent* entry = ::readdir(listing)) {
      names.insert(entry->d_name + std::string(entry->d_type == DT_DIR ? "/" : ""));
    }
    EXPECT_EQ(::closedir(listing), 0);
    EXPECT_THAT(names, ElementsAre("../", "./", "config.json", "model.safetensors", "sub/"));
  });
}

TEST_F(StandIn, ServesForWeightsThatAreAbsentBesideIt) {
  for (const char* name : {"model.memx", "renamed.memx"})
    fs::create_hard_link(capsule(), dir / name);
  run([&] {
    EXPECT_TRUE(same(read_file(dir / "model.safetensors"), expected()));
    EXPECT_EQ(fs::file_size(dir / "renamed.safetensors"), expected().size());
    for (const char* name :
         {"model.gguf", "other.safetensors", "model-00001-of-00002.safetensors"}) {
      EXPECT_EQ(error_of(::open((dir / name).c_str(), O_RDONLY)), ENOENT) << name;
    }
    write_file(dir / "model.safetensors", "real");
    EXPECT_EQ(fs::file_size(dir / "model.safetensors"), 4U);
  });
}

TEST_F(StandIn, IsNotForFilesThatOnlyHaveTheSuffix) {
  fs::create_directory(dir / "folder.memx");
  write_file(dir / "folder.memx/text.memx", "just text");
  write_file(dir / "empty.memx", "");
  run([&] {
    EXPECT_TRUE(read_file(dir / "empty.memx").empty());
    EXPECT_EQ(read_file(dir / "folder.memx/text.memx").size(), 9U);
    EXPECT_EQ(error_of(::open((dir / "folder.memx/text.memx/x").c_str(), O_RDONLY)), ENOTDIR);
  });
}

TEST_F(StandIn, ThatIsDamagedGivesAnErrorOrSigbusAndNoWrongByte) {
  fs::create_hard_link(capsule(), dir / "raw");
  std::vector<std::byte> bytes = read_file(dir / "raw");
  write_file(dir / "cut.memx", Bytes(bytes).first(bytes.size() / 2));
  bytes[bytes.size() / 2] ^= std::byte{4};
  write_file(dir / "damaged.memx", bytes);
  run([&] {
    EXPECT_EQ(error_of(::open((dir / "cut.memx").c_str(), O_RDONLY)), EIO);
    EXPECT_EQ(fs::file_size(dir / "cut.memx"), bytes.size() / 2);
    const int fd = ::open((dir / "damaged.memx").c_str(), O_RDONLY);
    std::vector<std::byte> out(expected().size());
    EXPECT_EQ(error_of(::read(fd, out.data(), out.size())), EIO);
    EXPECT_EQ(::lseek(fd, 0, SEEK_CUR), 0);
    const pid_t reader = spawn([&] {
      EXPECT_TRUE(same({map(fd, out.size(), PROT_READ, MAP_SHARED), out.size()}, expected()));
    });
    EXPECT_EQ(outcome_of(reader), -SIGBUS);
  });
}

}  // namespace
}  // namespace memx::test
