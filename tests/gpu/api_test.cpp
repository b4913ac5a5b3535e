// memx/gpu.h and the typed allocator, through the shared library.
#include <sys/wait.h>

#include <memx/allocator.hpp>
#include <numeric>
#include <thread>

#include "tests/gpu/fake/fake_cuda.h"
#include "tests/lib/fixtures.h"
#include "tests/support/fork_skips.h"

namespace cu = memx::gpu::cu;

#define MEMX_DECLARE_CALL(name, symbol, ...) extern "C" cu::Code symbol(__VA_ARGS__);
MEMX_CUDA_CALLS(MEMX_DECLARE_CALL)  // NOLINT(readability-identifier-naming): the driver's names

namespace memx::test {
namespace {

constexpr uint64_t kPage = 2 * kMiB;
constexpr uint64_t kCard = 128 * kMiB;

using OwnedVbar = std::unique_ptr<memx_vbar_t, decltype(&memx_vbar_destroy)>;

OwnedVbar create_vbar(uint64_t pages, const char* name = nullptr, int device = 0) {
  memx_vbar_t* vbar = nullptr;
  EXPECT_OK(call(memx_vbar_create(device, pages * kPage, kPage, name, &vbar)));
  return {vbar, memx_vbar_destroy};
}

memx_vbar_info_t info_of(const OwnedVbar& vbar) {
  auto info = sized<memx_vbar_info_t>();
  EXPECT_OK(call(memx_vbar_get_info(vbar.get(), &info)));
  return info;
}

memx_gpu_info_t gpu_info() {
  auto info = sized<memx_gpu_info_t>();
  EXPECT_OK(call(memx_gpu_get_info(0, &info)));
  return info;
}

class GpuApi : public testing::Test {
 protected:
  void SetUp() override {
    fake_cuda::reset({.device_count = 2, .memory_bytes = kCard});
    ASSERT_OK(call(memx_set_budget(16 * kMiB)));
  }

  void TearDown() override {
    EXPECT_OK(call(memx_gpu_set_budget(0, 0)));
    EXPECT_OK(call(memx_gpu_set_headroom(0, MEMX_GPU_DEFAULT_HEADROOM)));
    for (const int device : {0, 1}) EXPECT_OK(call(memx_gpu_trim(device)));
    EXPECT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
    EXPECT_THAT(fake_cuda::leaks(), testing::Each(std::string("1 retained contexts")));
  }
};

TEST_F(GpuApi, ReportsTheDriversFigures) {
  int count = 0;
  ASSERT_OK(call(memx_gpu_count(&count)));
  EXPECT_EQ(count, 2);
  fake_cuda::set_foreign_bytes(0, 5 * kMiB);
  uint64_t address = 0;
  ASSERT_OK(call(memx_gpu_alloc(0, kMiB, &address)));
  const memx_gpu_info_t info = gpu_info();
  EXPECT_EQ(
      std::tuple(info.free_bytes, info.total_bytes, info.headroom_bytes, info.allocated_bytes),
      std::tuple(kCard - 6 * kMiB, kCard, kCard / 16, kMiB));
  EXPECT_THAT(call(memx_gpu_free(1, address)), FailsWith(ENOENT, "memx_gpu_alloc() on GPU 1"));
  fake_cuda::fail_call(1, fake_cuda::kUnknownError, "cuCtxSynchronize");
  EXPECT_THAT(call(memx_gpu_free(0, address)), FailsWith(EIO, "cuCtxSynchronize"));
  EXPECT_OK(call(memx_gpu_free(0, address)));
  EXPECT_THAT(call(memx_gpu_free(0, address)), FailsWith(ENOENT, "not from"));
  EXPECT_THAT(call(memx_gpu_synchronize(2)), FailsWith(ENODEV, "no GPU 2"));
}

TEST_F(GpuApi, AFaultHasThreeResults) {
  ASSERT_OK(call(memx_gpu_set_budget(0, 2 * kPage)));
  const OwnedVbar vbar = create_vbar(4, "clip\n");
  uint64_t first = 0;
  uint64_t second = 0;
  ASSERT_OK(call(memx_vbar_alloc(vbar.get(), kPage + 1, &first)));
  ASSERT_OK(call(memx_vbar_alloc(vbar.get(), kPage, &second)));
  EXPECT_EQ(second, info_of(vbar).base + kPage + 512);

  std::array<uint64_t, 3> signature{9, 9, 9};
  EXPECT_THAT(call(memx_vbar_fault(vbar.get(), first, kPage + 1, signature.data(), 1)),
              FailsWith(ERANGE, "2 pages"));
  EXPECT_THAT(call(memx_vbar_fault(vbar.get(), first - 1, 2, nullptr, 0)),
              FailsWith(EINVAL, "offset -1"));
  EXPECT_THAT(call(memx_vbar_fault(nullptr, first, 1, nullptr, 0)), FailsWith(EINVAL, "`vbar`"));
  ASSERT_OK(call(memx_vbar_fault(vbar.get(), first, kPage + 1, signature.data(), 3)));
  EXPECT_THAT(signature, testing::ElementsAre(testing::Gt(0U), signature[0] + 1, 0U));
  EXPECT_EQ(memx_vbar_fault(vbar.get(), second, kPage, nullptr, 0), MEMX_VBAR_OFFLOADED);
  ASSERT_OK(call(memx_vbar_unpin(vbar.get(), first, 1, MEMX_VBAR_ANY_STREAM)));

  std::array<uint8_t, 4> pages{};
  EXPECT_THAT(call(memx_vbar_get_residency(vbar.get(), pages.data(), 3)), FailsWith(ERANGE, "4"));
  ASSERT_OK(call(memx_vbar_get_residency(vbar.get(), pages.data(), 4)));
  EXPECT_THAT(pages, testing::ElementsAre(1, 3, 0, 0));
  uint64_t loaded = 0;
  std::array<char, 200> report{};
  ASSERT_OK(call(memx_vbar_analyze(0, &loaded, report.data(), report.size())));
  EXPECT_EQ(loaded, 2 * kPage);
  EXPECT_THAT(report.data(), testing::ContainsRegex("clip.x0[aA], .*watermark 2 of 4 pages"));
  ASSERT_OK(call(memx_vbar_analyze(MEMX_VBAR_ALL_DEVICES, &loaded, report.data(), 4)));
  EXPECT_STREQ(report.data(), "GPU");
}

TEST_F(GpuApi, ManagedMemoryLargerThanTheBudgetIsASourceAndADestination) {
  const OpenModel model = open_model(sample().capsule);
  const Bytes weights = tensor_bytes(model, "large");
  const Buffer<> there = Allocator::device().allocate(weights.size());
  const Buffer<> back = Allocator::managed().allocate(weights.size());
  there.copy_from(weights);
  EXPECT_TRUE(fake_cuda::peek(reinterpret_cast<uint64_t>(there.data()), there.size()) ==
              sample().large);
  back.copy_from(there);
  EXPECT_TRUE(same(back.span(), sample().large));
  EXPECT_GT(counters().evicted_bytes, 0U);
}

TEST_F(GpuApi, CopiesAtOffsetsAreChecked) {
  const Buffer<char> buffer = Allocator::device().allocate<char>(8);
  buffer.copy_from(std::string_view("abcdefgh"));
  const auto left = reinterpret_cast<uint64_t>(buffer.data());
  const uint64_t right = left + 4;
  EXPECT_THAT(call(memx_gpu_copy_at(0, left, 4, 3, right, 4, 0, 2)),
              FailsWith(ERANGE, "destination"));
  EXPECT_THAT(call(memx_gpu_copy_at(0, left, 4, 0, right, 4, SIZE_MAX, 2)),
              FailsWith(ERANGE, "source"));
  ASSERT_OK(call(memx_gpu_copy_at(0, left, 4, 1, right, 4, 2, 2)));
  EXPECT_EQ(fake_cuda::pending_work(), 0U);
  EXPECT_THAT(buffer.to_vector(), testing::ElementsAreArray("aghdefgh", 8));
}

TEST_F(GpuApi, PinnedMemoryCountsAgainstTheBudgetAndEmptiesTheRamCacheFirst) {
  const Allocator pinned = Allocator::pinned();
  Buffer<> first = pinned.allocate(4 * kMiB);
  const uint64_t used = counters().used_bytes;
  EXPECT_GE(used, 4 * kMiB);

  void* block = nullptr;
  ASSERT_OK(call(memx_ram_set_limits(64 * kMiB, 0)));
  ASSERT_OK(call(memx_ram_alloc(8 * kMiB, 0, &block)));
  ASSERT_OK(call(memx_ram_free(block)));
  const auto cached = [] {
    auto stats = sized<memx_ram_stats_t>();
    EXPECT_OK(call(memx_ram_get_stats(&stats)));
    return stats.cached_bytes;
  };
  EXPECT_EQ(cached(), 8 * kMiB);
  EXPECT_THROW(static_cast<void>(pinned.allocate(12 * kMiB)), AllocationError);
  EXPECT_EQ(cached(), 0U);
  first = {};
  EXPECT_LE(counters().used_bytes, used - 4 * kMiB);
}

TEST_F(GpuApi, TypedBuffersFillAndCopyBetweenAllKindsOfMemory) {
  constexpr size_t kCount = 300'001;
  const Buffer<int> pinned = Allocator::pinned().allocate<int>(kCount);
  const Buffer<int> first = Allocator::device(0).allocate<int>(2 * kCount);
  const Buffer<int> second = Allocator::device(1).allocate<int>(2 * kCount);
  std::iota(pinned.span().begin(), pinned.span().end(), 0);
  first.fill(-1);
  EXPECT_LE(fake_cuda::call_count("cuMemcpyDtoDAsync_v2"), 20U);
  first.slice(1, kCount).copy_from(pinned);
  first.slice(2 * kCount - 2, 2).copy_from(first.slice(8, 2));
  second.copy_from(first);

  std::vector<int> expected(2 * kCount, -1);
  std::iota(&expected[1], &expected[1 + kCount], 0);
  std::iota(expected.end() - 2, expected.end(), 7);
  EXPECT_TRUE(second.to_vector() == expected);
  EXPECT_THROW(static_cast<void>(first.span()), std::logic_error);
  EXPECT_THROW(Allocator::device(2), std::runtime_error);
  EXPECT_THROW(Allocator::pinned(2), std::runtime_error);
}

TEST_F(GpuApi, FreeingPinnedMemoryWaitsForOtherDevicesToo) {
  const Buffer<> there = Allocator::device(1).allocate(8);
  Buffer<> pinned = Allocator::pinned(0).allocate(8);
  const auto address = reinterpret_cast<uint64_t>(there.data());
  pinned.fill(std::byte{3});
  ASSERT_OK(call(memx_gpu_upload_async(1, address, pinned.data(), 8, nullptr)));
  pinned = {};
  EXPECT_EQ(fake_cuda::peek(address, 8), std::vector(8, std::byte{3}));
}

TEST_F(GpuApi, DeviceBuffersEvictVbarPages) {
  ASSERT_OK(call(memx_gpu_set_budget(0, 4 * kPage)));
  const OwnedVbar vbar = create_vbar(4);
  ASSERT_OK(call(memx_vbar_fault(vbar.get(), info_of(vbar).base, 4 * kPage, nullptr, 0)));
  const Allocator device = Allocator::device();
  EXPECT_THROW(static_cast<void>(device.allocate(1)), AllocationError);
  ASSERT_OK(call(memx_vbar_unpin(vbar.get(), info_of(vbar).base, 4 * kPage, nullptr)));
  const Buffer<> buffer = device.allocate(kPage + kMiB);
  EXPECT_EQ(info_of(vbar).loaded_bytes, 2 * kPage);
  EXPECT_EQ(device.memory_info().capacity->free_bytes, kMiB);
}

TEST_F(GpuApi, AForkedChildIsRefused) {
  SKIP_FORK_UNDER_TSAN();
  OwnedVbar vbar = create_vbar(1);
  const pid_t child = fork();
  if (child == 0) {
    int count = 0;
    const bool refused = memx_gpu_count(&count) == ENOTSUP && memx_gpu_synchronize(0) == ENOTSUP &&
                         memx_vbar_prioritize(vbar.get()) == ENOTSUP &&
                         std::strstr(memx_last_error(), "forked") != nullptr;
    vbar.reset();
    _exit(refused && fake_cuda::take_violations().empty() ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(GpuApi, AForkWaitsForAVbarThatIsBeingDestroyed) {
  SKIP_FORK_UNDER_TSAN();
  enum Stage { kQueued, kRunning, kDone };
  static std::atomic<Stage> stage;
  stage = kQueued;
  fake_cuda::register_kernel("slow", {}, [](const fake_cuda::Launch&) {
    stage = kRunning;
    stage.notify_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    stage = kDone;
  });
  OwnedVbar vbar = create_vbar(1);
  // A pinned page makes the destruction wait for the device.
  ASSERT_OK(call(memx_vbar_fault(vbar.get(), info_of(vbar).base, 1, nullptr, 0)));
  cu::Context context = nullptr;
  cu::Module module = nullptr;
  cu::Function slow = nullptr;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), 0);
  ASSERT_EQ(cuCtxPushCurrent_v2(context), 0);
  ASSERT_EQ(cuModuleLoadData(&module, ""), 0);
  ASSERT_EQ(cuModuleGetFunction(&slow, module, "slow"), 0);
  ASSERT_EQ(cuLaunchKernel(slow, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr), 0);

  std::thread destroyer([&] { vbar.reset(); });
  stage.wait(kQueued);
  const pid_t child = fork();
  if (child == 0) _exit(stage == kDone ? 0 : 1);
  destroyer.join();
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(cuModuleUnload(module), 0);
  EXPECT_EQ(cuCtxPopCurrent_v2(&context), 0);
  EXPECT_EQ(cuDevicePrimaryCtxRelease_v2(0), 0);
}

}  // namespace
}  // namespace memx::test
