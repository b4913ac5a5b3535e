// Many things at once, against plain memory. MEMX_STRESS_ROUNDS makes the runs longer.
#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>
#include <mutex>
#include <random>

#include "tests/uffd/pager_fixture.h"

namespace memx::test {
namespace {

class Stress : public PagerTest {};
MEMX_ON_ALL_PATHS(Stress);

size_t rounds() {
  const char* text = std::getenv("MEMX_STRESS_ROUNDS");
  return text != nullptr ? std::stoul(text) : 1;
}

/// One thread's random calls on its own pages of a space, mirrored in plain memory.
class Mirror {
 public:
  Mirror(Pager& pager, Space& space, PageRange pages, bool heap, uint64_t seed)
      : pager_(pager),
        space_(space),
        pages_(pages),
        heap_(heap),
        random_(seed),
        expected_(pages.count * kPageSize) {
    if (heap) space.allocate(pages, {Element::kBf16, Role::kKvCache});
    EXPECT_OK(space.read(pages.first * kPageSize, expected_));
  }

  void step() {
    const size_t longest = random_() % 4 == 0 ? 5 * kMiB : 5 * kPageSize;
    const size_t offset = random_() % expected_.size();
    const MutableBytes part = MutableBytes(expected_).subspan(
        offset, std::min(1 + random_() % longest, expected_.size() - offset));
    const uint64_t at = pages_.first * kPageSize + offset;
    const PageRange pages = PageRange::covering(at, part.size());
    const uint64_t choice = random_() % 100;
    if (choice < 30) return write(at, part);
    if (choice < 55) {
      ASSERT_TRUE(holds_bytes(space_.data() + at, part));
    } else if (choice < 65) {
      std::vector<std::byte> copy(part.size());
      ASSERT_OK(space_.read(at, copy));
      ASSERT_TRUE(holds_bytes(copy.data(), part));
    } else if (choice < 70) {
      if (!space_.hold(pages).ok()) return;
      write(at, part);
      ASSERT_OK(space_.release(pages));
    } else {
      move_around(pages);
    }
  }

  bool is_right() const { return holds_bytes(space_.data() + pages_.first * kPageSize, expected_); }

 private:
  void write(uint64_t at, MutableBytes part) {
    static const std::array<std::vector<std::byte>, 3> kinds{
        bf16_weights(6 * kMiB, 1), random_bytes(6 * kMiB, 2), std::vector<std::byte>(6 * kMiB)};
    const std::byte* source = &kinds[random_() % kinds.size()][random_() % kMiB / 2 * 2 + at % 2];
    std::memcpy(part.data(), source, part.size());
    std::memcpy(space_.data() + at, source, part.size());
  }

  void move_around(PageRange pages) {
    const auto depth = random_() % 2 == 0 ? Space::Depth::kPool : Space::Depth::kDisk;
    switch (random_() % (heap_ ? 13 : 7)) {
      case 0:
        return space_.prefetch(pages);
      case 1:
        ASSERT_OK(space_.restore(pages));
        return;
      case 2:
        return space_.sleep(pages, depth);
      case 3:
        ASSERT_OK(space_.wake(pages));
        return;
      case 4:
        ASSERT_OK(pager_.spill_pool());
        return;
      case 5:
        pager_.trim();
        return;
      case 6:
        return space_.compress(pages, 0);
      case 7:
        return space_.compress_later(pages);
      case 8:
        ASSERT_OK(space_.pin(pages));
        return;
      case 9:
      case 10:
        return space_.unpin(pages_);
      case 11:
        ASSERT_OK(space_.recompress({pages.first, std::min<uint64_t>(pages.count, 20)}, 1));
        return;
      default:
        if (random_() % 8 != 0) return;
        space_.free(pages_);
        space_.allocate(pages_, {});
        std::fill(expected_.begin(), expected_.end(), std::byte{});
    }
  }

  Pager& pager_;
  Space& space_;
  const PageRange pages_;
  const bool heap_;
  std::mt19937_64 random_;
  std::vector<std::byte> expected_;
};

TEST_P(Stress, RandomCallsAgreeWithPlainMemory) {
  for (size_t round = 0; round < rounds(); ++round) {
    for (const uint64_t budget : {kMinimumBudget, 64 * kMiB}) {
      start(budget);
      const auto heap = must(pager->map_heap(kGiB / kPageSize));
      const OpenModel model(*pager, SampleModel::get().capsule, true);
      const OpenModel read_only(*pager, SampleModel::get().source);
      on_threads(6, [&](size_t thread) {
        const uint64_t seed = round * 100 + thread;
        SCOPED_TRACE(fmt::format("seed {}, budget {}", seed, budget));
        if (thread == 5) {
          EXPECT_EQ(read_only.count_wrong() + read_only.count_wrong(), 0U);
          return;
        }
        // Neighbours share a frame.
        const bool in_heap = thread < 3;
        Mirror mirror(*pager, in_heap ? *heap : *model.space, {thread % 3 * 1100, 1100}, in_heap,
                      seed);
        for (int step = 0; step < 400 && !HasFailure(); ++step) mirror.step();
        EXPECT_TRUE(mirror.is_right());
      });
      EXPECT_EQ(pager->stats().overdrafts, 0U);
    }
  }
}

TEST_P(Stress, NoIncrementIsLostWhileTheCountersAreEvicted) {
  struct Counter {
    std::mutex mutex;
    uint64_t value = 0;
  };
  constexpr size_t kCounters = 6;
  constexpr size_t kThreads = 4;
  start(kMinimumBudget);
  const auto heap = heap_of(2 * kFrameSize);
  std::array<Counter*, kCounters> counters;
  for (size_t i = 0; i < kCounters; ++i) counters[i] = new (heap->data() + i * 600 * kKiB) Counter;

  std::atomic<uint64_t> increments = 0;
  std::atomic<bool> done = false;
  const bool serves_kernel =
      !uses_signals() &&
      sys::Descriptor(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC))).valid();
  on_threads(kThreads + 1, [&](size_t thread) {
    if (thread == kThreads) {
      for (size_t turn = 0; heap->counters().faults < 2000 * rounds(); ++turn) {
        if (turn % 16 == 0) {
          EXPECT_OK(heap->restore({0, 256}));
        }
        if (turn % 64 == 1) {
          EXPECT_OK(pager->spill_pool());
        }
        heap->compress({0, 256}, 0);
      }
      done = true;
    }
    uint64_t mine = 0;
    for (; !done; ++mine) {
      Counter& counter = *counters[(mine + thread) % kCounters];
      // Without a privileged userfaultfd the kernel cannot wait on a futex in an evicted page.
      while (!serves_kernel && !counter.mutex.try_lock()) std::this_thread::yield();
      if (serves_kernel) counter.mutex.lock();
      const std::lock_guard lock(counter.mutex, std::adopt_lock);
      ++counter.value;
    }
    increments += mine;
  });
  uint64_t total = 0;
  for (const Counter* counter : counters) total += counter->value;
  EXPECT_EQ(total, increments);
}

}  // namespace
}  // namespace memx::test
