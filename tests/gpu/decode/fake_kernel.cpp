#include "tests/gpu/decode/fake_kernel.h"

#include <atomic>
#include <cstdlib>

#include "core/check.h"
#include "tests/gpu/decode/emulated_kernel.h"
#include "tests/gpu/fake/fake_cuda.h"

namespace {

using namespace memx::gpu::decode;

std::atomic<bool> damage_next = false;
std::atomic<uint32_t> launches = 0;

void run(const fake_cuda::Launch& launch) {
  const auto job = launch.parameter<Job>(0);
  MEMX_CHECK((launch.block == std::array{kLanes, 1U, 1U}) && launch.grid[1] * launch.grid[2] == 1);
  // Behind a large product it would leave the bus idle.
  MEMX_CHECK(launch.stream_priority == fake_cuda::kHighestPriority);
  const auto access = [&](const volatile void* data, size_t size) {
    return launch.access(reinterpret_cast<uintptr_t>(data), size);
  };
  const std::span<std::byte> batch = access(job.batch, job.batch_size);
  const std::span<std::byte> out = access(job.out, job.out_size);
  access(job.refused, sizeof *job.refused);
  if (damage_next.exchange(false)) batch[offsetof(PageEntry, codec)] = std::byte{0xFF};
  // A bad access is how the fake knows to end the context, as a trap does.
  if (!memx::test::run_decode_kernel(job, launch.grid[0], ++launches)) access(nullptr, 1);
  if (std::getenv("FAKE_KERNEL_IS_WRONG") != nullptr) out.back() ^= std::byte{1};
}

}  // namespace

[[gnu::constructor]] void fake_cuda_add_decode_kernel() {
  fake_cuda::register_kernel(kKernelName, {sizeof(Job)}, run);
  if (std::getenv("FAKE_KERNEL_IS_REFUSED") != nullptr) {
    fake_cuda::fail_always("cuModuleLoadData", fake_cuda::kUnknownError);
  }
}

void fake_cuda_damage_next_batch() { damage_next = true; }
