// A fake machine for tests of gpu/, which fails the test on any broken rule or leak.
#pragma once

#include "gpu/vbar.h"
#include "tests/gpu/fake/fake_cuda.h"
#include "tests/support/expect.h"
#include "tests/support/weights.h"

namespace memx::test {

/// The fake's granularity and the VBARs' page in these tests; small, so that they are fast.
inline constexpr uint64_t kVbarPage = 64 * kKiB;

inline fake_cuda::Machine small_machine(uint64_t pages = 256, int devices = 1) {
  return {.device_count = devices, .memory_bytes = pages * kVbarPage, .granularity = kVbarPage};
}

/// With no headroom, so that the card's size is the room.
inline std::shared_ptr<gpu::Device> open_device(int ordinal = 0, gpu::HostBudget budget = {}) {
  auto device = must(gpu::Device::open(ordinal, std::move(budget)));
  EXPECT_OK(device->vram().set_headroom(0));
  return device;
}

inline std::unique_ptr<gpu::Vbar> make_vbar(std::shared_ptr<gpu::Device> device, uint64_t pages) {
  return must(gpu::Vbar::create(std::move(device), pages * kVbarPage, {.page_size = kVbarPage}));
}

/// A letter for each page: '.' missing, 'r' resident, 'P' pinned; '|' stands at the watermark.
inline std::string picture(const gpu::Vbar& vbar) {
  const gpu::VbarSnapshot seen = vbar.snapshot();
  std::string text;
  for (const uint8_t bits : seen.pages) text += ".r?P"[bits];
  return text.insert(seen.watermark_pages, "|");
}

class OnFakeGpu : public testing::Test {
 protected:
  void SetUp() override { fake_cuda::reset(small_machine()); }
  void TearDown() override {
    fake_cuda::run_all_work();
    EXPECT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
    EXPECT_THAT(fake_cuda::leaks(), testing::IsEmpty());
  }
};

}  // namespace memx::test
