// Advice, locks and changes of mapping on managed memory.
#include <random>

#include "core/sys/memory.h"
#include "core/sys/peak_memory.h"
#include "tests/guard/fixture.h"

namespace memx::test {
namespace {

using Advice = GuardTest;
MEMX_IN_EACH_BACKEND(Advice);

int error_of(int result) { return result == 0 ? 0 : errno; }

TEST_P(Advice, AModelReadsTheSameAfterAnyAdvice) {
  run([] {
    for (const uint32_t flags : {0U, MEMX_MODEL_WRITABLE}) {
      const OpenModel model = open_model(sample().capsule, flags);
      const MutableBytes weights = tensor_bytes(model, "large").first(4 * kMiB);
      for (int advice = 0; advice <= 25; ++advice) {
        touch(weights.data());
        const int error = error_of(::madvise(weights.data(), weights.size(), advice));
        EXPECT_THAT(error, testing::AnyOf(0, EINVAL)) << advice;
        if (advice != MADV_DONTNEED) continue;
        EXPECT_EQ(error, flags == 0 ? 0 : EINVAL);
        EXPECT_EQ(counters().resident_bytes == 0, flags == 0);
      }
      EXPECT_EQ(::posix_madvise(weights.data(), weights.size(), POSIX_MADV_WILLNEED), 0);
      EXPECT_EQ(error_of(::madvise(weights.data() + 1, 1, MADV_WILLNEED)), EINVAL);
      EXPECT_EQ(error_of(::madvise(weights.data(), kGiB, MADV_DONTNEED)), ENOMEM);
      EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large));
    }
  });
}

TEST_P(Advice, TheHeapForgetsAsAnonymousMemoryDoes) {
  run([] {
    const size_t page = sys::kernel_page_size();
    const Noise noise(6 * kMiB, 1);
    const MutableBytes heap = noise.bytes();
    const sys::Mapping plain = must(sys::Mapping::create(heap.size()));
    std::mt19937 random(1);
    for (uint64_t round = 0; round < 12; ++round) {
      noise.fill(round);
      std::ranges::copy(heap, plain.data());
      if (round % 2 == 0) put_away(heap);
      const size_t offset = random() % (2 * kMiB / page) * page;
      const size_t size = 1 + random() % (round % 3 == 0 ? 4 * kMiB : 3 * kPageSize);
      ASSERT_EQ(::madvise(&heap[offset], size, MADV_DONTNEED), 0);
      ASSERT_EQ(::madvise(plain.data() + offset, size, MADV_DONTNEED), 0);
      ASSERT_TRUE(same(heap, plain.bytes())) << round;
    }
    ASSERT_EQ(::madvise(heap.data(), heap.size(), MADV_DONTNEED), 0);
    EXPECT_EQ(counters().resident_bytes, 0U);
  });
}

TEST_P(Advice, ALockIsAHoldThatDoesNotNest) {
  run([] {
    const OpenModel model = open_model(sample().capsule);
    const MutableBytes weights = tensor_bytes(model, "large");
    EXPECT_EQ(error_of(::mlock(weights.data(), weights.size())), ENOMEM);
    EXPECT_EQ(::mlock(weights.data(), 2 * kMiB), 0);
    EXPECT_EQ(::mlock2(&weights[kMiB], 2 * kMiB, 0), 0);
    ASSERT_OK(call(memx_model_hold(model.get(), weights.data(), kMiB)));
    EXPECT_EQ(counters().held_bytes, 3 * kMiB);
    EXPECT_TRUE(same(weights, sample().large));
    for (int i = 0; i < 2; ++i) EXPECT_EQ(::munlock(weights.data(), weights.size()), 0);
    EXPECT_EQ(counters().held_bytes, kMiB);

    const Noise noise(kMiB, 1);
    EXPECT_EQ(::mlock(noise.bytes().data(), kMiB), 0);
    EXPECT_EQ(error_of(::madvise(noise.bytes().data(), kMiB, MADV_DONTNEED)), EINVAL);
    EXPECT_TRUE(noise.is(1));
    EXPECT_EQ(outcome_of(spawn([] { EXPECT_EQ(counters().held_bytes, kMiB); })), 0);
    EXPECT_EQ(::munlockall(), 0);
    EXPECT_EQ(counters().held_bytes, kMiB);
  });
}

TEST_P(Advice, LockingEverythingKeepsTheBytesAndTheBudget) {
#if defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "AddressSanitizer makes mlockall do nothing";
#endif
  run([] {
    const Churn churn(kBudget);
    const OpenModel model = open_model(sample().capsule);
    const uint64_t before = must(sys::peak_memory());
    // Without the privilege, the kernel refuses a process with this many addresses.
    for (const int flags : {MCL_FUTURE, MCL_CURRENT | MCL_FUTURE}) {
      EXPECT_THAT(error_of(::mlockall(flags)), testing::AnyOf(0, ENOMEM));
    }
    EXPECT_TRUE(same(tensor_bytes(model, "large"), sample().large));
    EXPECT_TRUE(same(tensor_bytes(open_model(sample().source), "large"), sample().large));
    EXPECT_EQ(counters().overdrafts, 0U);
    EXPECT_LT(must(sys::peak_memory()), before + kBudget);
  });
}

TEST_P(Advice, ManagedMemoryCannotBeUnmappedOrReplaced) {
  run([] {
    const Noise noise(kMiB, 1);
    void* const data = noise.bytes().data();
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS;
    void* const other = ::mmap(nullptr, kMiB, PROT_READ, kFlags, -1, 0);
    EXPECT_EQ(error_of(::munmap(data, kMiB)), EPERM);
    EXPECT_EQ(error_of(::mprotect(data, kMiB, PROT_NONE)), EPERM);
    EXPECT_EQ(::mmap(data, kMiB, PROT_READ, kFlags | MAP_FIXED, -1, 0), MAP_FAILED);
    EXPECT_EQ(::mremap(data, kMiB, 2 * kMiB, MREMAP_MAYMOVE), MAP_FAILED);
    EXPECT_EQ(::mremap(other, kMiB, kMiB, MREMAP_MAYMOVE | MREMAP_FIXED, data), MAP_FAILED);
    put_away(noise.bytes());
    EXPECT_EQ(::mprotect(data, kMiB, PROT_READ | PROT_WRITE), 0);
    EXPECT_TRUE(noise.is(1));
    EXPECT_EQ(::munmap(::mremap(other, kMiB, 2 * kMiB, MREMAP_MAYMOVE), 2 * kMiB), 0);
  });
}

}  // namespace
}  // namespace memx::test
