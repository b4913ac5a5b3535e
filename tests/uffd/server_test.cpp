// What large machines and large models ask of the pager.
#include <liburing.h>
#include <sys/stat.h>

#include <set>

#include "capsule/capsule_writer.h"
#include "core/text.h"
#include "tests/uffd/made_up_nodes.h"
#include "tests/uffd/pager_fixture.h"
#include "uffd/policy/eviction_bars.h"

namespace {

std::atomic<bool> writes_are_stuck = false;
std::atomic<size_t> writes_begun = 0;

std::atomic<ino_t> watched_file = 0;
std::mutex readers_mutex;
std::set<pid_t> readers_of_the_file;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {
ssize_t __real_pread64(int fd, void* buffer, size_t size, off_t offset);
ssize_t __real_pwrite64(int fd, const void* buffer, size_t size, off_t offset);

ssize_t __wrap_pread64(int fd, void* buffer, size_t size, off_t offset) {
  if (struct stat file{};
      watched_file != 0 && ::fstat(fd, &file) == 0 && file.st_ino == watched_file) {
    const std::lock_guard lock(readers_mutex);
    readers_of_the_file.insert(::gettid());
  }
  return __real_pread64(fd, buffer, size, offset);
}

ssize_t __wrap_pwrite64(int fd, const void* buffer, size_t size, off_t offset) {
  // The signal back end writes to /proc/self/mem, at far higher offsets.
  if (offset < static_cast<off_t>(memx::kGiB)) {
    ++writes_begun;
    writes_are_stuck.wait(true);
  }
  return __real_pwrite64(fd, buffer, size, offset);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace memx::test {
namespace {

class Server : public PagerTest {
 protected:
  void start_on(const Numa& numa, uint64_t budget) {
    start(settings(budget), Clock::steady(), MemoryProbe(), numa);
  }

  void start_with_pread(uint64_t budget, Clock& clock = Clock::steady()) {
    Settings chosen = settings(budget);
    chosen.io = Settings::Io::kPread;
    start(chosen, clock);
  }
};
MEMX_ON_ALL_PATHS(Server);

TEST_P(Server, ManyNodesReadAModelAtTheLeastBudget) {
  for (const size_t nodes : {5, 8}) {
    const Numa numa = made_up_nodes(nodes);
    start_on(numa, kMinimumBudget);
    const OpenModel model(*pager, SampleModel::get().capsule);
    on_threads(2, [&](size_t thread) {
      numa.run_on(static_cast<Node>(nodes - 1 - thread));
      EXPECT_EQ(model.count_wrong(thread * 20), 0U);
    });
    expect_within_budget();
  }
}

TEST_P(Server, AHeapSpreadOverManyNodesKeepsToTheLeastBudget) {
  start_on(made_up_nodes(8, sys::MemoryPolicy::kInterleaved), kMinimumBudget);
  const std::vector<std::byte> data = bf16_weights(40 * kMiB, 1);
  const auto heap = heap_of(data.size());
  std::memcpy(heap->data(), data.data(), data.size());
  EXPECT_TRUE(holds_bytes(heap->data(), data));
  expect_within_budget();
}

TEST_P(Server, InterleavedFramesAreDealtOutToAllNodes) {
  start_on(made_up_nodes(4, sys::MemoryPolicy::kInterleaved), 128 * kMiB);
  const std::vector<std::byte> data = bf16_weights(4 * kFrameSize, 1);
  const auto heap = heap_of(data.size());
  std::memcpy(heap->data(), data.data(), data.size());
  heap->compress({0, 4 * kPagesPerFrame}, 0);
  const Pool::Stats pool = pager->stats().pool;
  for (size_t node = 0; node < 4; ++node) EXPECT_EQ(pool.node_bytes[node], kFrameSize) << node;
}

TEST_P(Server, APrefetchDoesNotWaitForASpill) {
  start_with_pread(64 * kMiB, fake_clock);
  const auto wanted = heap_of(kPageSize);
  wanted->data()[0] = std::byte{1};
  wanted->compress({0, 1}, 0);

  const std::vector<std::byte> noise = random_bytes(96 * kMiB, 2);
  const auto heap = heap_of(noise.size());
  writes_are_stuck = true;
  writes_begun = 0;
  {
    const std::jthread writer([&] {
      for (size_t at = 0; at < noise.size() && writes_begun == 0; at += kPageSize) {
        std::memcpy(heap->data() + at, &noise[at], kPageSize);
      }
    });
    EXPECT_TRUE(eventually([] { return writes_begun > 0; }));
    EXPECT_OK(pager->set_budget(256 * kMiB));
    wanted->prefetch({0, 1});
    EXPECT_TRUE(eventually([&] { return wanted->counters().resident_pages == 1; }));
    writes_are_stuck = false;
    writes_are_stuck.notify_all();
  }
}

TEST_P(Server, AnIndexFollowsTheBudgetAndNoWorkerWaitsForIt) {
  constexpr uint64_t kFrames = 640;
  {
    CapsuleWriter writer = must(CapsuleWriter::create(dir / "wide.memx", sys::Existing::kRefuse));
    for (uint64_t page = 0; page < kFrames * kPagesPerFrame; ++page) {
      const uint64_t frame = page / kPagesPerFrame;
      ASSERT_OK(writer.append(page % kPagesPerFrame == 0
                                  ? EncodedPage{Codec::kRaw, format::bytes_of(frame)}
                                  : EncodedPage{}));
    }
    ASSERT_OK(writer.finish());
  }
  start_with_pread(128 * kMiB);
  std::unique_ptr<Image> opened = must(open_image(dir / "wide.memx"));
  const Image& image = *opened;
  const auto space = must(pager->map_image(std::move(opened), false));
  const auto read = [&](uint64_t frame) {
    EXPECT_TRUE(holds_bytes(space->data() + frame * kFrameSize, format::bytes_of(frame)));
  };
  struct stat file{};
  ASSERT_EQ(::stat(image.path().c_str(), &file), 0);
  watched_file = file.st_ino;
  for (uint64_t frame = kFrames; frame > 0; frame -= 64) read(frame - 1);
  const uint64_t whole = format::index_size(kFrames * kPagesPerFrame);
  EXPECT_GE(image.records_size(), whole);
  const uint64_t records = pager->stats().bookkeeping_bytes;
  EXPECT_GT(records, whole);

  ASSERT_OK(pager->set_budget(32 * kMiB));
  EXPECT_LE(image.records_size(), 512 * kKiB);
  EXPECT_LT(pager->stats().bookkeeping_bytes, records - whole / 2);

  // One read of the index covers 64 frames. A stream fetches the next before it is needed.
  ASSERT_OK(pager->set_budget(128 * kMiB));
  for (uint64_t page = 128 * kPagesPerFrame; page < 172 * kPagesPerFrame; ++page) {
    touch(space->data() + page * kPageSize);
  }
  const size_t with_next = image.records_size();
  read(200);
  EXPECT_EQ(image.records_size(), with_next);

  watched_file = 0;
  const std::set<pid_t> readers = [] {
    const std::lock_guard lock(readers_mutex);
    return std::exchange(readers_of_the_file, {});
  }();
  EXPECT_FALSE(readers.empty());
  for (const pid_t thread : readers) {
    EXPECT_EQ(must(text::read(fmt::format("/proc/self/task/{}/comm", thread))), "memx-pread\n");
  }
}

// Only a move is refused for pinned pages.
class PinnedFrames : public PagerTest {};
INSTANTIATE_TEST_SUITE_P(Paths, PinnedFrames, testing::Values(Path::kMove), path_name);

TEST_P(PinnedFrames, HoldUpNoFaultAndLeaveSoonAfterTheDeviceLetsGo) {
  constexpr size_t kSize = 96 * kMiB;
  constexpr PageRange kPinned{0, 2 * kPagesPerFrame};
  start(128 * kMiB, fake_clock);
  const auto heap = heap_of(kSize);
  std::memset(heap->data(), 1, kSize);
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) GTEST_SKIP() << "pinning needs io_uring";
  const iovec pinned{heap->data(), kPinned.count * kPageSize};
  ASSERT_EQ(io_uring_register_buffers(&ring, &pinned, 1), 0);
  ASSERT_OK(pager->set_budget(64 * kMiB));
  EXPECT_EQ(heap->census(kPinned).resident_pages, kPinned.count);
  ASSERT_EQ(io_uring_unregister_buffers(&ring), 0);
  io_uring_queue_exit(&ring);

  // Sooner than the idle sweep would take them.
  fake_clock.advance(EvictionBars::kShortest);
  const auto other = heap_of(kSize);
  std::memset(other->data(), 2, kSize);
  EXPECT_EQ(heap->census(kPinned).resident_pages, 0U);
  EXPECT_EQ(pager->stats().overdrafts, 0U);
}

}  // namespace
}  // namespace memx::test
