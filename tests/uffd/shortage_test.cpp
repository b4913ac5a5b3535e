// What happens when nothing can be evicted, and the machine has no more to lend.
#include <fcntl.h>
#include <sys/resource.h>

#include <filesystem>

#include "core/sys/descriptor.h"
#include "tests/support/bus_errors.h"
#include "tests/support/seccomp.h"
#include "tests/uffd/pager_fixture.h"

namespace memx::test {
namespace {

constexpr uint64_t kMachine = 64 * kMiB;
constexpr uint64_t kHeadroom = kMachine / 4;
/// For the clock, while the pager's patience is meant to run out.
constexpr int kHurry = 5;
constexpr PageRange kFirstPart{0, 24 * kMiB / kPageSize};

class Shortage : public PagerTest {
 protected:
  static void limit_files_to(rlim_t size) {
    const rlimit limit{size, RLIM_INFINITY};
    ASSERT_EQ(::setrlimit(RLIMIT_FSIZE, &limit), 0);
  }

  /// The least budget, and a disk that takes 4 MiB.
  void start_on_a_small_machine() {
    std::filesystem::create_directory(dir / "proc");
    write_file(dir / "proc/meminfo",
               fmt::format("MemTotal: {0} kB\nMemAvailable: {0} kB\n", kMachine / kKiB));
    limit_files_to(4 * kMiB);
    fake_clock.run();
    start(settings(kMinimumBudget), fake_clock, MemoryProbe(dir.path()));
    heap = must(pager->map_heap(kMachine / kPageSize));
    heap->allocate(kFirstPart, {});
    heap->allocate({kFirstPart.count, kMachine / kPageSize - kFirstPart.count}, {});
  }

  void write(size_t from, size_t to) {
    for (size_t at = from; at < to; at += kPageSize) {
      std::memcpy(heap->data() + at, &data[at], kPageSize);
    }
  }

  /// Returns how much was written before the page that was refused.
  size_t write_until_refused() {
    fake_clock.run(kHurry);
    const auto* refused = static_cast<const std::byte*>(bus_error_in([&] { write(0, kMachine); }));
    fake_clock.run();
    if (refused == nullptr) throw std::runtime_error("no SIGBUS, or one without an address");
    return round_down(refused - heap->data(), kPageSize);
  }

  const std::vector<std::byte> data = random_bytes(kMachine, 1);
  std::unique_ptr<Space> heap;
};
MEMX_ON_ALL_PATHS(Shortage);

TEST_P(Shortage, AWriterBorrowsIsRefusedLosesNothingAndGoesOnOnceThereIsRoom) {
  const SampleModel& sample = SampleModel::get();
  expect_in_child([&] {
    start_on_a_small_machine();
    const OpenModel model(*pager, sample.capsule);
    const size_t written = write_until_refused();
    EXPECT_GT(written, 2 * kMinimumBudget);
    EXPECT_LE(pager->stats().peak_used_bytes, kMachine - kHeadroom + kFrameSize);

    fake_clock.run(kHurry);
    {
      const std::jthread holder([&] {
        EXPECT_THAT(heap->hold({kMachine / kPageSize - 128, 128}), FailsWith(ENOMEM, "ulimit -f"));
      });
      EXPECT_THAT(pager->charge_pinned(kFrameSize), FailsWith(ENOMEM, "ulimit -f"));
    }
    fake_clock.run();
    EXPECT_EQ(pager->stats().held_bytes + pager->stats().pinned_bytes, 0U);

    EXPECT_TRUE(holds_bytes(heap->data(), Bytes(data).first(written)));
    EXPECT_TRUE(model.is_right(model.tensors.back()));
    EXPECT_LT(pager->stats().peak_used_bytes, kMachine);

    limit_files_to(RLIM_INFINITY);
    write(written, kMachine);
    EXPECT_TRUE(holds_bytes(heap->data(), data));
  });
}

TEST_P(Shortage, WritingOverStoredPagesIsBoundedTooAndGoesOnAsSoonAsMemoryIsFreed) {
  expect_in_child([&] {
    start_on_a_small_machine();
    std::memset(heap->data(), 1, kMachine);
    const size_t written = write_until_refused();
    EXPECT_LE(pager->stats().peak_used_bytes, kMachine - kHeadroom / 2 + kFrameSize);
    EXPECT_TRUE(holds_bytes(heap->data(), Bytes(data).first(written)));
    EXPECT_EQ(touch(heap->data() + kMachine - 1), std::byte{1});

    heap->free(kFirstPart);
    write(written, kMachine);
    EXPECT_TRUE(holds_bytes(heap->data() + written, Bytes(data).subspan(written)));
  });
}

TEST_P(Shortage, AWriterThatBlocksTheSignalEndsWithTheCause) {
  const auto write_all = [&] {
    std::signal(SIGBUS, [](int) { ::_exit(0); });
    start_on_a_small_machine();
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGBUS);
    ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
    fake_clock.run(kHurry);
    write(0, kMachine);
  };
  EXPECT_EXIT(write_all(), testing::KilledBySignal(SIGBUS),
              "SIGBUS for the page at.*no more memory is to spare.*file size limit");
}

// A kernel that can move pages can also poison them, which alone ends a system call.
class ShortageInACall : public Shortage {};
INSTANTIATE_TEST_SUITE_P(Paths, ShortageInACall, testing::Values(Path::kMove), path_name);

TEST_P(ShortageInACall, FailsItAndLeavesThePageUsable) {
  expect_in_child([&] {
    start_on_a_small_machine();
    write_until_refused();
    std::signal(SIGBUS, [](int) {});
    const sys::Descriptor source(::open("/dev/urandom", O_RDONLY));
    const size_t rest = 8 * kMiB;
    EXPECT_LT(::read(source.get(), heap->data() + kMachine - rest, rest), ssize_t{rest});
    std::signal(SIGBUS, SIG_DFL);
    heap->free(kFirstPart);
    write(kMachine - rest, kMachine);
    EXPECT_TRUE(holds_bytes(heap->data() + kMachine - rest, Bytes(data).last(rest)));
  });
}

}  // namespace
}  // namespace memx::test
