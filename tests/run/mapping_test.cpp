#include <thread>

#include "core/sys/peak_memory.h"
#include "core/text.h"
#include "tests/run/fixture.h"

namespace memx::test {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

class Mapping : public RunTest {
 protected:
  static MutableBytes map_all(int protection, int flags) {
    const int fd = open_model();
    std::byte* address = map(fd, expected().size(), protection, flags);
    ::close(fd);
    return {address, expected().size()};
  }
};

INSTANTIATE_TEST_SUITE_P(Backends, Mapping,
                         testing::Combine(testing::Values("uffd", "uffd-copy", "signal"),
                                          testing::Bool()),
                         run_test_name);

size_t cached_bytes(const std::string& path, size_t size) {
  const long fd = ::syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDONLY);
  const long address = ::syscall(SYS_mmap, nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  std::vector<unsigned char> pages(divide_up(size, kKernelPage));
  EXPECT_EQ(::mincore(reinterpret_cast<void*>(address), size, pages.data()), 0);
  return kKernelPage * std::ranges::count_if(pages, [](auto page) { return (page & 1) != 0; });
}

TEST_P(Mapping, StaysInsideTheBudgetWhateverTheHints) {
  // A copy, whose page cache no other test fills. Under another name a capsule is just a file.
  const std::string copy = dir / (is_capsule() ? "copy.memx" : "copy");
  const std::string stored = dir / "raw";
  std::filesystem::create_hard_link(path(), stored);
  std::filesystem::copy_file(stored, copy);
  const size_t stored_size = std::filesystem::file_size(stored);
  std::filesystem::remove(stored);
  const long raw = ::syscall(SYS_openat, AT_FDCWD, copy.c_str(), O_RDONLY);
  ASSERT_EQ(::fdatasync(static_cast<int>(raw)), 0);
  ASSERT_EQ(::posix_fadvise(static_cast<int>(raw), 0, 0, POSIX_FADV_DONTNEED), 0);
  ::close(static_cast<int>(raw));

  run([&] {
    ASSERT_OK(sys::reset_peak_memory());
    const uint64_t before = must(sys::peak_memory());
    const int fd = ::open(copy.c_str(), O_RDONLY);
    const size_t size = expected().size();
    for (uint64_t offset = 0; offset < size; offset += kMiB) {
      ASSERT_EQ(::posix_fadvise(fd, static_cast<off_t>(offset), kMiB, POSIX_FADV_WILLNEED), 0);
      ASSERT_EQ(::readahead(fd, static_cast<off_t>(offset), kMiB), 0);
    }
    std::byte* model = map(fd, size, PROT_READ, MAP_SHARED | MAP_POPULATE);
    EXPECT_EQ(::posix_madvise(model, size, POSIX_MADV_WILLNEED), 0);
    for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(same({model, size}, expected()));
    EXPECT_GE(run_counters().managed_bytes, size);
    // The rest is the library, with its threads.
    EXPECT_LT(must(sys::peak_memory()) - before, kBudget + 12 * kMiB);
  });
  EXPECT_LT(cached_bytes(copy, stored_size), stored_size / 4);
}

TEST_P(Mapping, OfTheSameFileTwiceKeepsWritesApart) {
  run([&] {
    const MutableBytes shared = map_all(PROT_READ, MAP_SHARED);
    const MutableBytes own = map_all(kReadWrite, MAP_PRIVATE);
    std::vector<std::byte> changed(expected().begin(), expected().end());
    for (size_t at = 5; at < own.size(); at += 3 * kPageSize) changed[at] = own[at] = ~own[at];
    EXPECT_TRUE(same(shared, expected()));
    EXPECT_TRUE(same(own, changed));
    EXPECT_TRUE(same(read_file(path()), expected()));
  });
}

TEST_P(Mapping, GivesBackItsMemoryAsItsPartsAreUnmapped) {
  run([&] {
    const MutableBytes model = map_all(kReadWrite, MAP_PRIVATE);
    const MutableBytes front = model.first(12 * kMiB);
    std::ranges::fill(front, std::byte{1});
    const auto in_memory = [] { return run_counters().resident_bytes + run_counters().pool_bytes; };
    const uint64_t before = in_memory();
    for (size_t at = 0; at < front.size(); at += kMiB) ASSERT_EQ(::munmap(&model[at], kMiB), 0);
    EXPECT_LT(in_memory(), before - 4 * kMiB);

    const MutableBytes rest = model.subspan(front.size());
    EXPECT_TRUE(same(rest, expected().subspan(front.size())));
    EXPECT_EQ(error_of(::mprotect(model.data(), kKernelPage, PROT_READ)), ENOMEM);
    EXPECT_EQ(error_of(::munmap(rest.data() + 1, kKernelPage)), EINVAL);
    ASSERT_EQ(::munmap(rest.data(), rest.size()), 0);
    EXPECT_EQ(run_counters().managed_bytes, 0U);
    EXPECT_EQ(error_of(::msync(rest.data(), kKernelPage, MS_ASYNC)), ENOMEM);
  });
}

TEST_P(Mapping, OfManySmallPartsTakesNoFrameForEach) {
  run([&] {
    const int fd = open_model();
    std::vector<Bytes> parts;
    for (size_t n = 0; n < 300; ++n) {
      parts.emplace_back(map(fd, 9000, PROT_READ, MAP_PRIVATE, n * 40 * kKernelPage), 9000);
      ASSERT_TRUE(same(parts.back(), expected().subspan(n * 40 * kKernelPage, 9000))) << n;
    }
    EXPECT_LE(run_counters().resident_bytes, 300 * kPageSize + 2 * kFrameSize);
    EXPECT_EQ(run_counters().evicted_bytes, 0U);
    for (const Bytes part : parts)
      ASSERT_EQ(::munmap(const_cast<std::byte*>(part.data()), 9000), 0);
    EXPECT_EQ(run_counters().managed_bytes, 0U);
  });
}

TEST_P(Mapping, OfOtherFilesIsUntouched) {
  write_file(dir / "other", random_bytes(kMiB, 1));
  // It begins as safetensors does.
  write_safetensors(dir / "lookalike", "{ not JSON }", std::string(kMiB, 'x'));
  run([&] {
    const MutableBytes model = map_all(PROT_READ, MAP_SHARED);
    const uint64_t managed = run_counters().managed_bytes;
    for (const char* name : {"other", "lookalike"}) {
      map(::open((dir / name).c_str(), O_RDONLY), kMiB, PROT_READ, MAP_SHARED);
      EXPECT_THAT(must(text::read("/proc/self/maps")), testing::HasSubstr(dir / name));
    }
    EXPECT_EQ(run_counters().managed_bytes, managed);
    EXPECT_TRUE(same(model, expected()));
  });
}

TEST_P(Mapping, CanBeUnmappedTogetherWithItsNeighbours) {
  run([&] {
    const MutableBytes model = map_all(PROT_READ, MAP_SHARED);
    for (std::byte* next :
         {model.data() - kKernelPage, model.data() + round_up(model.size(), kFrameSize)}) {
      constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
      if (::mmap(next, kKernelPage, PROT_READ, kFlags, -1, 0) != next) continue;
      const auto [first, end] = next < model.data()
                                    ? std::pair(next, model.data() + kKernelPage)
                                    : std::pair(next - kFrameSize, next + kKernelPage);
      ASSERT_EQ(::munmap(first, end - first), 0);
      EXPECT_EQ(error_of(::msync(next, kKernelPage, MS_ASYNC)), ENOMEM);
      EXPECT_TRUE(same(model.subspan(kMiB, 9 * kMiB), expected().subspan(kMiB, 9 * kMiB)));
      return;
    }
    FAIL() << "aligning the mapping has left no room on either side";
  });
}

TEST_P(Mapping, IsRefusedAsTheKernelWouldRefuseIt) {
  run([&] {
    const int fd = open_model();
    const auto error = [&](size_t size, int protection, int flags, off_t offset) {
      return error_of(::mmap(nullptr, size, protection, flags, fd, offset));
    };
    EXPECT_EQ(error(0, PROT_READ, MAP_SHARED, 0), EINVAL);
    EXPECT_EQ(error(kMiB, PROT_READ, MAP_SHARED, 1), EINVAL);
    EXPECT_EQ(error(kMiB, kReadWrite, MAP_SHARED, 0), EACCES);
    EXPECT_EQ(error(SIZE_MAX - kMiB, PROT_READ, MAP_SHARED, 0), ENOMEM);
    std::byte* shared = map(fd, kMiB, PROT_READ, MAP_SHARED);
    EXPECT_EQ(error_of(::mprotect(shared, kMiB, kReadWrite)), EACCES);
    EXPECT_EQ(error_of(::pread(fd, shared, 1, 0)), EFAULT);
  });
}

TEST_P(Mapping, ThatIsSharedCannotBeWritten) {
  EXPECT_EQ(outcome([&] {
              *static_cast<volatile std::byte*>(map_all(PROT_READ, MAP_SHARED).data()) = {};
            }),
            -SIGABRT);
}

TEST_P(Mapping, AtAFixedAddressIsTheKernelsOrFails) {
  run([&] {
    std::byte* room = map(-1, kMiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    void* placed = ::mmap(room, kMiB, PROT_READ, MAP_SHARED | MAP_FIXED, open_model(), 0);
    ASSERT_EQ(error_of(placed), is_capsule() ? ENOTSUP : 0);
    EXPECT_TRUE(is_capsule() || same({room, kMiB}, expected().first(kMiB)));
  });
}

TEST_P(Mapping, SurvivesCallsThroughAddressesFromBeforeIt) {
  run([&] {
    const auto unmap = reinterpret_cast<decltype(&::munmap)>(::dlsym(RTLD_DEFAULT, "munmap"));
    const auto advise = reinterpret_cast<decltype(&::madvise)>(::dlsym(RTLD_DEFAULT, "madvise"));
    const MutableBytes model = map_all(PROT_READ, MAP_SHARED);
    EXPECT_TRUE(same(model, expected()));
    EXPECT_EQ(advise(model.data(), model.size(), MADV_DONTNEED), 0);
    EXPECT_TRUE(same(model, expected()));
    EXPECT_EQ(unmap(model.data(), model.size()), 0);
    EXPECT_EQ(run_counters().managed_bytes, 0U);
  });
}

TEST_P(Mapping, HoldsInAForkedChild) {
  run([&] {
    const MutableBytes model = map_all(kReadWrite, MAP_PRIVATE);
    model[7] = ~model[7];
    const pid_t child = spawn([&] {
      EXPECT_EQ(model[7], ~expected()[7]);
      model[7] = expected()[7];
      EXPECT_TRUE(same(model, expected()));
      EXPECT_EQ(::munmap(model.data(), model.size()), 0);
      EXPECT_TRUE(same(map_all(PROT_READ, MAP_SHARED), expected()));
      EXPECT_LE(run_counters().used_bytes, kBudget);
    });
    EXPECT_TRUE(same(model.subspan(8), expected().subspan(8)));
    EXPECT_EQ(outcome_of(child), 0);
    EXPECT_EQ(model[7], ~expected()[7]);
  });
}

TEST_P(Mapping, OutlivesItsFilesReplacement) {
  const std::string link = dir / (is_capsule() ? "link.memx" : "link");
  std::filesystem::create_hard_link(path(), link);
  run([&] {
    const int fd = ::open(link.c_str(), O_RDONLY);
    write_file(dir / "other", "something else");
    ASSERT_EQ(::rename((dir / "other").c_str(), link.c_str()), 0);
    EXPECT_TRUE(
        same({map(fd, expected().size(), PROT_READ, MAP_SHARED), expected().size()}, expected()));
    EXPECT_GT(run_counters().managed_bytes, 0U);
  });
}

TEST_P(Mapping, OfAFileThatIsOverwrittenEndsInSigbusAndNoMixture) {
  const std::string copy = dir / (is_capsule() ? "copy.memx" : "copy");
  std::filesystem::create_hard_link(path(), dir / "raw");
  std::filesystem::copy_file(dir / "raw", dir / "new");
  const std::vector<std::byte> other = random_bytes(std::filesystem::file_size(dir / "new"), 1);
  std::filesystem::rename(dir / "new", copy);
  ::chmod(copy.c_str(), 0666);
  const auto reads_twice = [&] {
    const size_t size = expected().size();
    const Bytes model(map(::open(copy.c_str(), O_RDONLY), size, PROT_READ, MAP_SHARED), size);
    ASSERT_TRUE(same(model, expected()));
    const int writer = ::open(copy.c_str(), O_WRONLY);
    ASSERT_EQ(::write(writer, other.data(), other.size()), std::ssize(other));
    ::close(writer);
    EXPECT_TRUE(same(model, expected()));
  };
  EXPECT_EQ(outcome(reads_twice), -SIGBUS);
}

/// Does each random call to memx's mappings and to the kernel's own of the same file.
class Twins {
 public:
  Twins(int fd, uint64_t seed) : fd_(fd), chance_(seed) {}

  void step() {
    if (pairs_.size() < 2 || (pairs_.size() < 8 && below(5) == 0)) return add();
    const size_t index = below(pairs_.size());
    const Pair pair = pairs_[index];
    const size_t first = below(pair.pages), count = 1 + below_skewed(pair.pages - first);
    const Pair part = pair.part(first, count);
    switch (below(8)) {
      case 0:
        ASSERT_EQ(::munmap(part.ours, part.size()), 0);
        ::syscall(SYS_munmap, part.kernels, part.size());
        pairs_[index] = pair.part(0, first);
        pairs_.push_back(pair.part(first + count, pair.pages - first - count));
        std::erase_if(pairs_, [](const Pair& each) { return each.pages == 0; });
        return;
      case 1:
        return resize(pairs_[index]);
      case 2:
        ASSERT_EQ(::madvise(part.ours, part.size(), MADV_DONTNEED), 0);
        ::syscall(SYS_madvise, part.kernels, part.size(), MADV_DONTNEED);
        return compare(pair.part(first - std::min<size_t>(first, 4), count));
      case 3:
        ASSERT_EQ(::madvise(part.ours, part.size(), MADV_WILLNEED), 0);
        return;
      case 4:
      case 5:
        return write(pair, part);
      default:
        return compare(part);
    }
  }

  void finish() {
    for (const Pair& pair : pairs_) {
      compare(pair);
      ASSERT_EQ(::munmap(pair.ours, pair.size()), 0);
    }
  }

 private:
  struct Pair {
    size_t size() const { return pages * kKernelPage; }
    Pair part(size_t first, size_t count) const {
      const size_t skipped = first * kKernelPage;
      return {ours + skipped, kernels + skipped, file_page + first, count, is_private};
    }

    std::byte *ours, *kernels;
    size_t file_page, pages;
    bool is_private;
  };

  size_t below(size_t limit) { return chance_() % limit; }
  size_t below_skewed(size_t limit) { return below(std::max<size_t>(limit >> below(12), 1)); }

  void add() {
    const size_t first = below(2) == 0 ? 0 : below(file_pages_);
    const size_t pages = 1 + below_skewed(file_pages_ - first);
    const int flags = (below(2) == 0 ? MAP_PRIVATE : MAP_SHARED) | (below(4) ? 0 : MAP_POPULATE);
    const size_t size = pages * kKernelPage - below(kKernelPage);
    const long kernels =
        ::syscall(SYS_mmap, nullptr, size, PROT_READ, flags, source_, first * kKernelPage);
    pairs_.push_back({map(fd_, size, PROT_READ, flags, first * kKernelPage),
                      reinterpret_cast<std::byte*>(kernels), first, pages,
                      (flags & MAP_PRIVATE) != 0});
  }

  void resize(Pair& pair) {
    const size_t pages = 1 + below(std::min(2 * pair.pages, file_pages_ - pair.file_page));
    const size_t size = pages * kKernelPage;
    void* ours = ::mremap(pair.ours, pair.size(), size, MREMAP_MAYMOVE);
    const long kernels = ::syscall(SYS_mremap, pair.kernels, pair.size(), size, MREMAP_MAYMOVE);
    ASSERT_NE(ours, MAP_FAILED);
    ASSERT_NE(kernels, -1);
    pair = {static_cast<std::byte*>(ours), reinterpret_cast<std::byte*>(kernels), pair.file_page,
            pages, pair.is_private};
  }

  // All of it is made writable, since the kernel cannot resize a mapping that has been split.
  void write(const Pair& pair, const Pair& part) {
    ASSERT_EQ(error_of(::mprotect(pair.ours, pair.size(), kReadWrite)),
              error_of(::syscall(SYS_mprotect, pair.kernels, pair.size(), kReadWrite)));
    if (!pair.is_private) return;
    const size_t at = below(part.size()), size = below(part.size() - at);
    if (below(2) == 0) {
      const auto from = static_cast<off_t>(below(run_sample().bytes.size()));
      ASSERT_EQ(::pread(fd_, part.ours + at, size, from),
                ::syscall(SYS_pread64, source_, part.kernels + at, size, from));
    } else {
      const auto value = static_cast<int>(below(256));
      for (std::byte* base : {part.ours, part.kernels}) std::memset(base + at, value, size);
    }
  }

  static void compare(const Pair& pair) {
    ASSERT_TRUE(same({pair.ours, pair.size()}, {pair.kernels, pair.size()}))
        << pair.pages << " pages from " << pair.file_page;
  }

  const int fd_;
  const int source_ = ::open(run_sample().source.c_str(), O_RDONLY);
  const size_t file_pages_ = divide_up(run_sample().bytes.size(), kKernelPage);
  std::mt19937_64 chance_;
  std::vector<Pair> pairs_;
};

TEST_P(Mapping, AgreesWithTheKernelsThroughRandomCallsOnTwoThreads) {
  const uint64_t rounds = std::getenv("MEMX_TEST_EXHAUSTIVE") != nullptr ? 8 : 1;
  for (uint64_t round = 0; round < rounds; ++round) {
    run([&] {
      const auto work = [fd = open_model()](uint64_t seed) {
        SCOPED_TRACE(seed);
        Twins twins(fd, seed);
        for (int step = 0; step < 400 && !HasFailure(); ++step) twins.step();
        twins.finish();
      };
      const uint64_t seed = 100 * round + 2 * backend().size() + (is_capsule() ? 50 : 0);
      std::thread other(work, seed + 1);
      work(seed);
      other.join();
      EXPECT_GT(run_counters().evicted_bytes, 0U);
      EXPECT_EQ(run_counters().managed_bytes, 0U);
    });
  }
}

}  // namespace
}  // namespace memx::test
