// One workload, with each of its driver calls failed in turn.
#include "core/log.h"
#include "tests/gpu/fixture.h"

namespace memx::test {
namespace {

using gpu::Vbar;
constexpr uint64_t kPage = kVbarPage;

std::vector<uint8_t> pins() {
  std::vector<uint8_t> bits;
  for (const gpu::DeviceSnapshot& device : gpu::snapshot()) {
    for (const gpu::VbarSnapshot& vbar : device.vbars) {
      for (const uint8_t page : vbar.pages) bits.push_back(page & gpu::kPagePinned);
    }
  }
  return bits;
}

uint64_t accounted() {
  const std::vector<gpu::DeviceSnapshot> devices = gpu::snapshot();
  return devices.empty() ? 0 : devices[0].mapped_bytes + devices[0].allocated_bytes;
}

/// A step that fails must say which call did, take nothing, and work when it is tried again.
template <class Step>
auto retried(Step step) {
  const std::vector<uint8_t> pins_before = pins();
  const uint64_t used_before = accounted();
  auto outcome = step();
  EXPECT_EQ(fake_cuda::used_bytes(0), accounted());
  if (outcome.ok()) return outcome;
  EXPECT_THAT(std::string(status_of(outcome).message()), testing::ContainsRegex("cu.* failed"));
  EXPECT_EQ(pins(), pins_before);
  EXPECT_LE(accounted(), used_before);
  return step();
}

#define STEP(...) retried([&] { return __VA_ARGS__; })

/// Fills or checks a range, as its signature says, and leaves work on it queued.
void use(gpu::Transfers& transfers, Vbar& vbar, uint64_t offset, Bytes contents,
         gpu::Signature& filled, std::optional<gpu::cu::Stream> told, gpu::cu::Stream stream) {
  const auto signature = must(STEP(vbar.fault(offset, contents.size())));
  if (!signature) return;
  if (std::exchange(filled, *signature) == *signature) {
    std::vector<std::byte> seen(contents.size());
    EXPECT_OK(STEP(transfers.download(seen, vbar.base() + offset, stream)));
    EXPECT_TRUE(std::ranges::equal(seen, contents));
  }
  EXPECT_OK(STEP(transfers.upload(vbar.base() + offset, contents, stream)));
  EXPECT_OK(STEP(vbar.unpin(offset, contents.size(), told)));
}

void workload(int64_t& charged) {
  static const std::vector<std::byte> contents = random_bytes(2 * kPage, 1);
  const gpu::HostBudget budget{[&](uint64_t bytes) {
                                 charged += static_cast<int64_t>(bytes);
                                 return Status();
                               },
                               [&](uint64_t bytes) { charged -= static_cast<int64_t>(bytes); }};
  const auto device = must(STEP(gpu::Device::open(0, budget)));
  gpu::Transfers& transfers = device->transfers();
  EXPECT_OK(STEP(device->vram().set_headroom(0)));
  const auto stream = must(STEP(gpu::Stream::create(device->context())));
  const auto create = [&] { return must(STEP(Vbar::create(device, 4 * kPage, {kPage}))); };
  std::array<gpu::Signature, 4> filled;

  const auto old = create();
  use(transfers, *old, 0, contents, filled[0], stream.get(), stream.get());
  use(transfers, *old, 2 * kPage, contents, filled[1], std::nullopt, stream.get());
  const auto vbar = create();
  for (int pass = 0; pass < 2; ++pass) {
    use(transfers, *vbar, 0, contents, filled[2], stream.get(), stream.get());
    use(transfers, *old, 0, contents, filled[0], stream.get(), stream.get());
  }
  const bool held = must(STEP(old->fault(kPage, 1))).has_value();
  use(transfers, *vbar, 2 * kPage, contents, filled[3], stream.get(), stream.get());
  EXPECT_OK(STEP(old->unpin(kPage, held ? 1 : 0, stream.get())));
  {
    const auto buffer = must(STEP(device->vram().allocate(2 * kPage)));
    const auto pinned = must(STEP(device->allocate_pinned(kPage)));
    const Bytes page = Bytes(contents).first(kPage);
    fake_cuda::begin_capture(stream.get());
    EXPECT_OK(STEP(transfers.upload(buffer.address(), page, stream.get())));
    EXPECT_OK(
        STEP(transfers.copy(buffer.address() + kPage, buffer.address(), kPage, stream.get())));
    EXPECT_OK(STEP(transfers.download(pinned.bytes(), buffer.address() + kPage, stream.get())));
    fake_cuda::replay(fake_cuda::end_capture(stream.get()), stream.get());
    EXPECT_OK(STEP(transfers.release_captured()));
    EXPECT_TRUE(std::ranges::equal(pinned.bytes(), page));
  }
  EXPECT_OK(STEP(device->vram().make_room(3 * kPage)));
  EXPECT_OK(STEP(vbar->free_memory(1)));
  EXPECT_OK(STEP(vbar->set_watermark(4 * kPage)));
  use(transfers, *vbar, 0, contents, filled[2], stream.get(), stream.get());
  EXPECT_OK(STEP(device->vram().set_budget(kPage)));
  EXPECT_OK(STEP(vbar->release_pages()));
  EXPECT_OK(STEP(device->vram().set_budget(std::nullopt)));
  // The destructors find queued work and a pin.
  use(transfers, *vbar, 0, contents, filled[2], stream.get(), stream.get());
  EXPECT_OK(STEP(vbar->fault(0, 1)));
}

class EachDriverCall : public OnFakeGpu, public testing::WithParamInterface<gpu::cu::Code> {
 protected:
  EachDriverCall() { set_log_level(LogLevel::kOff); }
  ~EachDriverCall() override { set_log_level(LogLevel::kWarning); }
};

TEST_P(EachDriverCall, CanFailWithoutALeakOrAWrongByte) {
  ASSERT_OK(gpu::load_driver());
  uint64_t nth = 0;
  do {
    SCOPED_TRACE(++nth);
    fake_cuda::reset(small_machine(5));
    fake_cuda::fail_call(nth, GetParam());
    int64_t charged = 0;
    workload(charged);
    ASSERT_EQ(charged, 0);
    ASSERT_THAT(fake_cuda::take_violations(), testing::IsEmpty());
    ASSERT_THAT(fake_cuda::leaks(), testing::IsEmpty());
    ASSERT_FALSE(HasFailure());
  } while (fake_cuda::failure_delivered());
  EXPECT_EQ(fake_cuda::call_count(), nth - 1);
  RecordProperty("calls", static_cast<int>(nth - 1));
}

INSTANTIATE_TEST_SUITE_P(, EachDriverCall,
                         testing::Values(fake_cuda::kUnknownError, gpu::cu::kOutOfMemory));

}  // namespace
}  // namespace memx::test
