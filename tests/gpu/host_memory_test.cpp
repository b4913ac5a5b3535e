// The host runs out of memory in gpu/. The linker sends this program's operator new here (--wrap),
// but not the fake driver's.
#include <new>

#include "tests/gpu/fixture.h"

namespace {

/// Which of this thread's next allocations fails; 0 for none.
thread_local int countdown = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the linker and the C++ ABI choose these names.
extern "C" {

void* __real__Znwm(size_t size);

void* __wrap__Znwm(size_t size) {
  if (countdown > 0) {
    if (--countdown == 0) throw std::bad_alloc();
  }
  return __real__Znwm(size);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

namespace memx::test {
namespace {

using WithoutHostMemory = OnFakeGpu;

TEST_F(WithoutHostMemory, AnAllocationLeavesNothingOnTheDevice) {
  const auto device = open_device();
  int failures = 0;
  for (bool done = false; !done;) {
    countdown = failures + 1;
    try {
      const Result<gpu::DeviceBuffer> buffer = device->vram().allocate(kVbarPage);
      countdown = 0;
      EXPECT_TRUE(buffer.ok());
      done = true;
    } catch (const std::bad_alloc&) {
      ++failures;
    }
    ASSERT_EQ(fake_cuda::used_bytes(0), 0U);
    ASSERT_EQ(device->vram().snapshot().allocated_bytes, 0U);
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace memx::test
