// The other tests mean something only if the fake catches a broken rule.
#include "tests/gpu/fixture.h"

namespace memx::test {
namespace {

namespace cu = gpu::cu;
using gpu::driver;
constexpr uint64_t kPage = kVbarPage;

void expect_violation(const Status& status, const std::string& words) {
  EXPECT_FALSE(status.ok()) << words;
  EXPECT_THAT(fake_cuda::take_violations(), testing::ElementsAre(testing::HasSubstr(words)));
}

/// Two reserved pages, of which the first is mapped and accessible.
class FakeDriver : public OnFakeGpu {
 protected:
  void SetUp() override {
    OnFakeGpu::SetUp();
    context = must(gpu::Context::retain(0));
    entered.emplace(must(context->enter()));
    ASSERT_OK(driver().stream_create(&stream, cu::kStreamNonBlocking, 0));
    ASSERT_OK(driver().mem_address_reserve(&base, 2 * kPage, 0, 0, 0));
    ASSERT_OK(driver().mem_create(&handle, kPage, &properties, 0));
    map(base);
  }

  void TearDown() override {
    fake_cuda::run_all_work();
    fake_cuda::reset(small_machine());
    EXPECT_OK(driver().mem_release(handle));
    EXPECT_EQ(fake_cuda::used_bytes(0), kPage) << "released, but still mapped";
    EXPECT_THAT(fake_cuda::leaks(), testing::Contains("1 mappings"));
    EXPECT_OK(driver().mem_unmap(base, kPage));
    EXPECT_OK(driver().mem_address_free(base, 2 * kPage));
    EXPECT_OK(driver().stream_destroy(stream));
    entered.reset();
    context.reset();
    OnFakeGpu::TearDown();
  }

  void map(cu::Address address) {
    ASSERT_OK(driver().mem_map(address, kPage, 0, handle, 0));
    ASSERT_OK(driver().mem_set_access(address, kPage, &access, 1));
  }

  const cu::AllocationProperties properties;
  const cu::Access access;
  std::unique_ptr<gpu::Context> context;
  std::optional<gpu::Context::Entered> entered;
  cu::Stream stream = nullptr;
  cu::Address base = 0;
  cu::Handle handle = 0;
};

TEST_F(FakeDriver, EnforcesTheRulesOfMapping) {
  cu::Handle other = 0;
  const cu::Address second = base + kPage;
  expect_violation(driver().mem_address_reserve(&other, 1, 0, 0, 0), "host's page");
  expect_violation(driver().mem_create(&other, kPage / 2, &properties, 0), "granularity");
  EXPECT_THAT(driver().mem_create(&other, kGiB, &properties, 0),
              FailsWith(ENOMEM, "OUT_OF_MEMORY"));
  expect_violation(driver().mem_map(base, kPage, 0, handle, 0), "mapped already");
  expect_violation(driver().mem_map(second, kPage, kPage, handle, 0), "offset");
  expect_violation(driver().mem_map(second, kPage / 2, 0, handle, 0), "not the handle's");
  expect_violation(driver().mem_map(second + kPage, kPage, 0, handle, 0), "not reserved");
  expect_violation(driver().mem_set_access(base, 2 * kPage, &access, 1), "not fully mapped");
  expect_violation(driver().mem_address_free(base, kPage), "exactly");
  expect_violation(driver().mem_address_free(base, 2 * kPage), "mappings remain");
  ASSERT_OK(driver().mem_map(second, kPage, 0, handle, 0));
  expect_violation(driver().memset_d8_async(second, 0, 1, stream), "not memory that");
  expect_violation(driver().mem_unmap(base, 2 * kPage), "exactly one");
  ASSERT_OK(driver().mem_unmap(second, kPage));
}

TEST_F(FakeDriver, RunsWorkLateOnJunkAndRefusesAnUnmapUnderIt) {
  const auto event = must(gpu::Event::create(*context));
  EXPECT_TRUE(must(event.reached())) << "never recorded";
  ASSERT_OK(driver().memset_d8_async(base, 0, kPage, stream));
  ASSERT_OK(event.record(stream));
  ASSERT_OK(context->synchronize(nullptr));
  EXPECT_FALSE(must(event.reached()));
  EXPECT_NE(fake_cuda::peek(base, 1).at(0), std::byte{0});
  expect_violation(driver().mem_unmap(base, kPage), "has not run yet");
  expect_violation(driver().mem_set_access(base, kPage, &access, 1), "has not run yet");
  ASSERT_OK(event.hold_back(nullptr));
  ASSERT_OK(context->synchronize(nullptr));
  EXPECT_EQ(fake_cuda::peek(base, 1).at(0), std::byte{0});
}

TEST_F(FakeDriver, WantsAContextAndPinnedMemory) {
  const int plain = 0;
  expect_violation(driver().memcpy_htod_async(base, &plain, 4, stream), "not pinned");
  entered.reset();
  expect_violation(driver().mem_unmap(base, kPage), "no live context");
  entered.emplace(must(context->enter()));
}

TEST_F(FakeDriver, AKernelWhosePageWasAwayIsAnIllegalAddressForGood) {
  fake_cuda::register_kernel("touch", {sizeof(cu::Address)}, [](const fake_cuda::Launch& launch) {
    launch.access(launch.parameter<cu::Address>(0), 1)[0] = std::byte{1};
  });
  cu::Module module = nullptr;
  cu::Function function = nullptr;
  ASSERT_OK(driver().module_load_data(&module, "image"));
  ASSERT_OK(driver().module_get_function(&function, module, "touch"));
  void* parameter = &base;
  const auto launch = [&] {
    return driver().launch_kernel(function, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr);
  };
  ASSERT_OK(launch());
  ASSERT_OK(context->synchronize());
  EXPECT_EQ(fake_cuda::peek(base, 1).at(0), std::byte{1});
  ASSERT_OK(launch());
  ASSERT_OK(driver().mem_unmap(base, kPage));
  map(base);
  expect_violation(context->synchronize(), "touch touched");
  EXPECT_THAT(driver().module_unload(module), FailsWith(EIO, "ILLEGAL_ADDRESS"));
}

TEST_F(FakeDriver, EnforcesTheRulesOfCapture) {
  const auto event = must(gpu::Event::create(*context));
  fake_cuda::begin_capture(stream);
  EXPECT_OK(event.synchronize()) << "this thread is in the relaxed mode";
  int mode = 0;
  ASSERT_OK(driver().exchange_capture_mode(&mode));
  expect_violation(event.synchronize(), "global capture");
  ASSERT_OK(driver().exchange_capture_mode(&mode));
  ASSERT_OK(event.record(stream));
  expect_violation(event.reached().status(), "recorded in a capture");
  expect_violation(context->synchronize(), "during a capture");
  fake_cuda::end_capture(stream);
  EXPECT_THAT(fake_cuda::take_violations(), testing::ElementsAre(testing::HasSubstr("spoiled")));
}

TEST_F(FakeDriver, StopsAtATouchByTheProcessorOrAnInvalidRelease) {
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  EXPECT_DEATH(*reinterpret_cast<volatile char*>(base) = 1, "");
  EXPECT_DEATH(driver().mem_release.unchecked(handle + 1), "invalid handle");
}

}  // namespace
}  // namespace memx::test
