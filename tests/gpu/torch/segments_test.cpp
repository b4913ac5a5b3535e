// memx_gpu_torch_attach(), with the library that $MEMX_TEST_C10 names.
#include <dlfcn.h>

#include "tests/gpu/fake/fake_cuda.h"
#include "tests/lib/fixtures.h"

namespace memx::test {
namespace {

TEST(TorchSegments, ComeFromTheBudgetWhileAttachedAndGoBackToWhereTheyCameFrom) {
  fake_cuda::reset({.memory_bytes = 64 * kMiB, .granularity = 64 * kKiB});
  ASSERT_OK(call(memx_gpu_set_budget(0, 8 * kMiB)));
  EXPECT_THAT(call(memx_gpu_torch_attach()), FailsWith(ENOENT, "libc10_cuda.so is not loaded"));

  void* const torch = dlopen(std::getenv("MEMX_TEST_C10"), RTLD_LAZY);
  ASSERT_NE(torch, nullptr) << dlerror();
  const auto take = reinterpret_cast<int (*)(void**, size_t)>(dlsym(torch, "torch_take_segment"));
  const auto free = reinterpret_cast<int (*)(void*)>(dlsym(torch, "torch_free_segment"));
  const int& runtime_blocks = *static_cast<int*>(dlsym(torch, "runtime_blocks"));

  void *before = nullptr, *during = nullptr, *after = nullptr;
  ASSERT_EQ(take(&before, kMiB), 0);
  ASSERT_OK(call(memx_gpu_torch_attach()));
  ASSERT_OK(call(memx_gpu_torch_attach()));
  ASSERT_OK(call(memx_gpu_torch_detach()));
  ASSERT_EQ(take(&during, 5 * kMiB), 0);
  EXPECT_EQ(fake_cuda::used_bytes(0), 5 * kMiB);
  constexpr int kOutOfMemory = 2;
  EXPECT_EQ(take(&after, 5 * kMiB), kOutOfMemory);
  EXPECT_EQ(free(before), 0);
  EXPECT_EQ(runtime_blocks, 0);

  ASSERT_OK(call(memx_gpu_torch_detach()));
  ASSERT_EQ(take(&after, 5 * kMiB), 0);
  EXPECT_EQ(runtime_blocks, 1);
  EXPECT_EQ(free(during) + free(after), 0);
  EXPECT_EQ(runtime_blocks + fake_cuda::used_bytes(0), 0U);
  EXPECT_THAT(call(memx_gpu_torch_detach()), FailsWith(EINVAL, "not attached"));
  EXPECT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
}

}  // namespace
}  // namespace memx::test
