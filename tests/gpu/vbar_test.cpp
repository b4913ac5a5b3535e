#include <sys/wait.h>

#include "tests/gpu/fixture.h"

namespace memx::test {
namespace {

using fake_cuda::call_count;
using gpu::Signature;
using gpu::Vbar;

constexpr uint64_t kPage = kVbarPage;

class Vbars : public OnFakeGpu {
 protected:
  static std::shared_ptr<gpu::Device> card_of(uint64_t pages) {
    fake_cuda::reset(small_machine(pages));
    return open_device();
  }

  static std::optional<Signature> fault(Vbar& vbar, uint64_t page, uint64_t count = 1) {
    return must(vbar.fault(page * kPage, count * kPage));
  }

  static void unpin(Vbar& vbar, uint64_t page, uint64_t count = 1, gpu::cu::Stream stream = {}) {
    EXPECT_OK(vbar.unpin(page * kPage, count * kPage, stream));
  }

  /// Faults and unpins each page in turn, and returns how many were offloaded.
  static uint64_t pass(Vbar& vbar) {
    uint64_t offloaded = 0;
    for (uint64_t page = 0; page < vbar.page_count(); ++page) {
      if (fault(vbar, page)) {
        unpin(vbar, page);
      } else {
        ++offloaded;
      }
    }
    return offloaded;
  }

  static void fill(gpu::Device& device, Vbar& vbar, uint64_t page, unsigned char value,
                   const gpu::Stream& stream) {
    EXPECT_OK(device.context().call(gpu::driver().memset_d8_async, vbar.base() + page * kPage,
                                    value, kPage, stream.get()));
  }
};

TEST_F(Vbars, ReserveOnlyAddressesEvenForMoreThanTheCard) {
  const auto vbar = must(Vbar::create(card_of(8), 64 * kGiB + 1));
  EXPECT_EQ(vbar->page_size(), 32 * kMiB);
  EXPECT_EQ(vbar->page_count(), 2049U);
  EXPECT_EQ(fake_cuda::used_bytes(0), 0U);
}

TEST_F(Vbars, FollowTheDriversGranularity) {
  fake_cuda::reset({.granularity = 64 * kMiB});
  const auto device = open_device();
  EXPECT_EQ(must(Vbar::create(device, 1))->page_size(), 64 * kMiB);
  EXPECT_THAT(Vbar::create(device, 1, {.page_size = 32 * kMiB}), FailsWith(EINVAL, "multiple"));
}

TEST_F(Vbars, RefuseWhatCannotBeReserved) {
  EXPECT_THAT(Vbar::create(open_device(), 0), FailsWith(EINVAL, "empty"));
  EXPECT_THAT(Vbar::create(open_device(), UINT64_MAX), FailsWith(ENOMEM, "reserve"));
  EXPECT_THAT(Vbar::create(open_device(), uint64_t{1} << 56), FailsWith(ENOMEM, "reserve"));
  EXPECT_THAT(gpu::Device::open(1), FailsWith(ENODEV, "no GPU 1"));
  fake_cuda::reset({.virtual_memory = false});
  EXPECT_THAT(Vbar::create(open_device(), 1), FailsWith(ENOTSUP, "virtual memory"));
}

TEST_F(Vbars, CarveAt512Bytes) {
  const auto vbar = must(Vbar::create(open_device(), 2000));
  EXPECT_EQ(must(vbar->carve(1)), 0U);
  EXPECT_EQ(must(vbar->carve(513)), 512U);
  EXPECT_THAT(vbar->carve(465), FailsWith(ENOMEM, "464 of its 2000"));
  EXPECT_THAT(vbar->carve(UINT64_MAX), FailsWith(ENOMEM, "left"));
  EXPECT_EQ(must(vbar->carve(464)), 1536U);
}

TEST_F(Vbars, PinsCountAndBadRangesChangeNothing) {
  const auto vbar = make_vbar(open_device(), 4);
  EXPECT_EQ(must(vbar->fault(kPage - 1, 2))->size(), 2U);
  fault(*vbar, 1);
  EXPECT_THAT(vbar->unpin(0, 3 * kPage, {}), FailsWith(EINVAL, "not pinned"));
  EXPECT_THAT(vbar->fault(3 * kPage, kPage + 1), FailsWith(EINVAL, "not inside"));
  EXPECT_THAT(vbar->fault(1, UINT64_MAX), FailsWith(EINVAL, "not inside"));
  EXPECT_EQ(must(vbar->fault(4 * kPage, 0)), Signature());
  EXPECT_EQ(picture(*vbar), "PP..|");
  unpin(*vbar, 0, 2);
  EXPECT_EQ(picture(*vbar), "rP..|");
}

TEST_F(Vbars, ASerialChangesExactlyWhenItsPageHasBeenAway) {
  const auto vbar = make_vbar(open_device(), 2);
  const Signature first = *fault(*vbar, 0, 2);
  unpin(*vbar, 0, 2);
  EXPECT_EQ(fault(*vbar, 0, 2), first);
  unpin(*vbar, 0, 2);
  EXPECT_EQ(must(vbar->free_memory(1)), kPage);
  vbar->prioritize();
  const Signature second = *fault(*vbar, 0, 2);
  EXPECT_EQ(second[0], first[0]);
  EXPECT_NE(second[1], first[1]);
}

TEST_F(Vbars, ACyclicPassOverTooMuchNeverEvicts) {
  const auto vbar = make_vbar(card_of(3), 8);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(pass(*vbar), 5U);
  EXPECT_EQ(picture(*vbar), "rrr|.....");
  EXPECT_EQ(call_count("cuMemMap"), 3U);
  EXPECT_EQ(call_count("cuMemUnmap"), 0U);
}

TEST_F(Vbars, AResidentFaultMakesNoDriverCall) {
  const auto vbar = make_vbar(open_device(), 4);
  pass(*vbar);
  const uint64_t before = call_count();
  EXPECT_TRUE(fault(*vbar, 0, 4));
  EXPECT_EQ(call_count(), before);
}

TEST_F(Vbars, TheNewestTakesTheTopOfTheOldestAndRecyclesItsMemory) {
  const auto device = card_of(6);
  const auto oldest = make_vbar(device, 3);
  const auto middle = make_vbar(device, 3);
  pass(*oldest);
  pass(*middle);
  const auto newest = make_vbar(device, 4);
  fault(*newest, 0, 2);
  EXPECT_EQ(picture(*oldest) + " " + picture(*middle), "r|.. rrr|");
  fault(*newest, 2, 2);
  EXPECT_EQ(picture(*oldest) + " " + picture(*middle), "|... rr|.");
  EXPECT_EQ(pass(*oldest), 3U);
  EXPECT_EQ(call_count("cuMemCreate"), 6U);
  EXPECT_EQ(call_count("cuCtxSynchronize"), 0U);
}

TEST_F(Vbars, PagesOfDifferentSizesMakeRoomForEachOther) {
  const auto device = card_of(4);
  const auto small = make_vbar(device, 4);
  pass(*small);
  const auto large = must(Vbar::create(device, 3 * kPage, {.page_size = 3 * kPage}));
  EXPECT_TRUE(fault(*large, 0, 3));
  unpin(*large, 0, 3);
  EXPECT_EQ(picture(*small), "r|...");
  small->prioritize();
  EXPECT_TRUE(fault(*small, 1));
  EXPECT_EQ(fake_cuda::used_bytes(0), 2 * kPage);
}

TEST_F(Vbars, LowerAddressesWinInsideOne) {
  const auto vbar = make_vbar(card_of(2), 4);
  for (const uint64_t page : {3, 2, 0}) {
    EXPECT_TRUE(fault(*vbar, page));
    unpin(*vbar, page);
  }
  EXPECT_EQ(picture(*vbar), "r.r|.");
}

TEST_F(Vbars, AFaultThatCannotFitTakesNothingFromOthers) {
  const auto device = card_of(3);
  const auto old = make_vbar(device, 2);
  pass(*old);
  const auto vbar = make_vbar(device, 4);
  EXPECT_FALSE(fault(*vbar, 0, 4));
  EXPECT_EQ(picture(*old) + " " + picture(*vbar), "rr| |....");
}

TEST_F(Vbars, APinnedPageAboveTheWatermarkGoesWhenUnpinned) {
  const auto device = card_of(3);
  const auto old = make_vbar(device, 3);
  pass(*old);
  fault(*old, 2);
  const auto vbar = make_vbar(device, 1);
  EXPECT_TRUE(fault(*vbar, 0));
  EXPECT_EQ(picture(*old), "r|.P");
  EXPECT_FALSE(fault(*old, 2));
  unpin(*old, 2);
  EXPECT_EQ(picture(*old), "r|..");
}

TEST_F(Vbars, PrioritiesCanBeChanged) {
  const auto device = card_of(3);
  const auto a = make_vbar(device, 3);
  const auto b = make_vbar(device, 3);
  pass(*b);
  EXPECT_EQ(pass(*a), 3U);
  a->prioritize();
  EXPECT_EQ(picture(*a), "...|");
  EXPECT_EQ(pass(*a), 0U);
  a->deprioritize();
  EXPECT_EQ(pass(*b), 0U);
  EXPECT_EQ(a->snapshot().rank, 1U);
}

TEST_F(Vbars, PressureStopsAtTheLimit) {
  const auto device = card_of(4);
  const auto old = make_vbar(device, 4);
  pass(*old);
  old->set_watermark_limit(2 * kPage + 1);
  const auto vbar = make_vbar(device, 4);
  EXPECT_EQ(pass(*vbar), 3U);
  EXPECT_EQ(must(old->free_memory(UINT64_MAX)), 0U);
  EXPECT_EQ(picture(*old), "rrr|.");
  device->vram().reset_watermark_limits();
  EXPECT_EQ(pass(*vbar), 0U);
}

TEST_F(Vbars, AWatermarkThatWasAskedForStays) {
  const auto vbar = make_vbar(open_device(), 4);
  pass(*vbar);
  EXPECT_OK(vbar->set_watermark(2 * kPage + 1));
  EXPECT_EQ(pass(*vbar), 1U);
  EXPECT_EQ(must(vbar->free_memory(kPage + 1)), 2 * kPage);
  EXPECT_EQ(pass(*vbar), 3U);
  EXPECT_EQ(fake_cuda::used_bytes(0), kPage);
  EXPECT_OK(vbar->set_watermark(UINT64_MAX));
  EXPECT_EQ(pass(*vbar), 0U);
}

TEST_F(Vbars, HeadroomIsKeptFromOtherProcessesAndTheWatermarkRisesAfterThem) {
  const auto device = card_of(8);
  EXPECT_OK(device->vram().set_headroom(2 * kPage));
  const auto vbar = make_vbar(device, 8);
  EXPECT_EQ(pass(*vbar), 2U);
  fake_cuda::set_foreign_bytes(0, 2 * kPage);
  pass(*vbar);
  EXPECT_EQ(picture(*vbar), "rrrr|....");
  fake_cuda::set_foreign_bytes(0, 0);
  EXPECT_EQ(pass(*vbar), 2U);
}

TEST_F(Vbars, TheBudgetCoversPagesAndAllocations) {
  const auto device = open_device();
  const auto vbar = make_vbar(device, 6);
  pass(*vbar);
  EXPECT_OK(device->vram().set_budget(4 * kPage));
  EXPECT_EQ(picture(*vbar), "rrrr|..");
  EXPECT_THAT(device->vram().allocate(4 * kPage + 1), FailsWith(ENOMEM, "budget is 256"));
  EXPECT_THAT(device->vram().allocate(SIZE_MAX), FailsWith(ENOMEM, "cannot allocate"));
  EXPECT_EQ(picture(*vbar), "rrrr|..");
  const auto buffer = must(device->vram().allocate(kPage + 1));
  EXPECT_EQ(picture(*vbar), "rr|....");
  EXPECT_OK(device->vram().set_budget(std::nullopt));
  EXPECT_EQ(pass(*vbar), 0U);
}

TEST_F(Vbars, RoomIsMadeForOtherAllocators) {
  const auto device = card_of(6);
  const auto vbar = make_vbar(device, 5);
  pass(*vbar);
  EXPECT_EQ(must(device->vram().make_room(kPage)), 0U);
  EXPECT_EQ(must(device->vram().make_room(3 * kPage)), 2 * kPage);
  EXPECT_EQ(must(device->vram().make_room(UINT64_MAX)), 3 * kPage);
}

TEST_F(Vbars, MemoryThatComesAndGoesWithEachPassSoonStopsEvicting) {
  const auto device = card_of(16);
  const auto vbar = make_vbar(device, 16);
  for (int i = 0; i < 200; ++i) {
    pass(*vbar);
    must(device->vram().allocate(kPage));
  }
  // Once at the start, and after rises at 0, 64, 256 and 1024 faults.
  EXPECT_EQ(vbar->snapshot().evicted_pages, 5U);
  for (int i = 0; i < 256; ++i) pass(*vbar);
  EXPECT_EQ(pass(*vbar), 0U);
}

TEST_F(Vbars, MemoryThatTheDriverRefusesAfterAllIsPressureToo) {
  const auto device = open_device();
  const auto old = make_vbar(device, 2);
  pass(*old);
  fake_cuda::fail_always("cuMemCreate", gpu::cu::kOutOfMemory);
  const auto vbar = make_vbar(device, 4);
  EXPECT_TRUE(fault(*vbar, 0));
  EXPECT_FALSE(fault(*vbar, 1, 2));
  EXPECT_EQ(picture(*old) + " " + picture(*vbar), "|.. P|...");
  EXPECT_EQ(fake_cuda::used_bytes(0), kPage);
}

TEST_F(Vbars, EvictionWaitsForEveryStreamThatUsedThePageAndNoOther) {
  const auto device = open_device();
  const auto vbar = make_vbar(device, 2);
  std::vector<gpu::Stream> streams;
  for (const uint64_t page : {1, 1, 0}) {
    const gpu::Stream& stream = streams.emplace_back(must(gpu::Stream::create(device->context())));
    fault(*vbar, page);
    fill(*device, *vbar, page, 7, stream);
    unpin(*vbar, page, 1, stream.get());
  }
  streams.clear();
  EXPECT_EQ(must(vbar->free_memory(1)), kPage);
  EXPECT_EQ(fake_cuda::pending_work(), 2U) << "the fill of page 0, and its event";
}

TEST_F(Vbars, WithoutAStreamEvictionWaitsForTheDevice) {
  const auto device = open_device();
  const auto stream = must(gpu::Stream::create(device->context()));
  auto vbar = make_vbar(device, 3);
  fault(*vbar, 0, 3);
  fill(*device, *vbar, 2, 7, stream);
  EXPECT_OK(vbar->unpin(kPage, 2 * kPage, std::nullopt));
  EXPECT_EQ(must(vbar->free_memory(2 * kPage)), 2 * kPage);
  EXPECT_EQ(call_count("cuCtxSynchronize"), 1U);
  fill(*device, *vbar, 0, 7, stream);
  vbar.reset();
  EXPECT_EQ(fake_cuda::pending_work(), 0U);
}

TEST_F(Vbars, EventsAreReusedEvenBehindAStalledStream) {
  const auto device = open_device();
  const auto stalled = must(gpu::Stream::create(device->context()));
  const auto vbar = make_vbar(device, 4);
  fault(*vbar, 0);
  unpin(*vbar, 0, 1, stalled.get());
  for (int i = 0; i < 200; ++i) {
    pass(*vbar);
    EXPECT_OK(device->context().synchronize(nullptr));
  }
  EXPECT_LE(call_count("cuEventCreate"), 32U);
}

TEST_F(Vbars, ReleasingPagesKeepsAddressesAndPins) {
  const auto vbar = make_vbar(open_device(), 3);
  vbar->set_watermark_limit(UINT64_MAX);
  pass(*vbar);
  fault(*vbar, 1);
  EXPECT_EQ(must(vbar->release_pages()), 2 * kPage);
  EXPECT_EQ(picture(*vbar), ".P.|");
  EXPECT_EQ(pass(*vbar), 0U);
}

TEST_F(Vbars, ARangeFaultedInACaptureStaysPinnedForItsReplays) {
  const auto device = card_of(2);
  const auto stream = must(gpu::Stream::create(device->context()));
  const auto old = make_vbar(device, 2);
  pass(*old);
  const auto vbar = make_vbar(device, 1);
  fake_cuda::begin_capture(stream.get());
  EXPECT_TRUE(fault(*vbar, 0));
  fill(*device, *vbar, 0, 7, stream);
  EXPECT_THAT(vbar->unpin(0, kPage, stream.get()), FailsWith(EBUSY, "stays pinned"));
  const fake_cuda::Graph graph = fake_cuda::end_capture(stream.get());
  old->prioritize();
  EXPECT_EQ(pass(*old), 1U);
  fake_cuda::replay(graph, stream.get());
  EXPECT_OK(stream.synchronize());
  EXPECT_EQ(fake_cuda::peek(vbar->base(), kPage), std::vector(kPage, std::byte{7}));
  unpin(*vbar, 0, 1, stream.get());
  EXPECT_EQ(pass(*old), 0U);
}

TEST_F(Vbars, DevicesAreIndependentAndShowInTheSnapshot) {
  fake_cuda::reset(small_machine(2, 2));
  EXPECT_THAT(gpu::snapshot(), testing::IsEmpty());
  const auto second = must(Vbar::create(open_device(1), 3 * kPage, {kPage, "text encoder"}));
  const auto first = make_vbar(open_device(0), 2);
  EXPECT_EQ(pass(*second) + pass(*first), 1U);
  fault(*second, 1);
  const uint64_t before = call_count();
  const std::vector<gpu::DeviceSnapshot> devices = gpu::snapshot();
  EXPECT_EQ(call_count(), before);
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[1].ordinal, 1);
  EXPECT_EQ(devices[1].mapped_bytes, fake_cuda::used_bytes(1));
  const gpu::VbarSnapshot& seen = devices[1].vbars.at(0);
  EXPECT_EQ(seen.name, "text encoder");
  EXPECT_THAT(seen.pages, testing::ElementsAre(1, 3, 0));
  EXPECT_EQ(std::tuple(seen.faults, seen.offloaded_faults, seen.resident_pages, seen.pinned_pages),
            std::tuple(4U, 1U, 2U, 1U));
}

TEST_F(Vbars, AForkedChildIsRefusedAndLeavesTheDriverAlone) {
  auto vbar = make_vbar(open_device(), 2);
  fault(*vbar, 0);
  const pid_t child = fork();
  if (child == 0) {
    const uint64_t before = call_count();
    const bool refused = vbar->fault(0, 1).status().code() == ENOTSUP &&
                         vbar->unpin(0, 1, {}).code() == ENOTSUP &&
                         gpu::Device::open(0).status().code() == ENOTSUP && gpu::snapshot().empty();
    vbar.reset();
    _exit(refused && call_count() == before ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(pass(*vbar), 0U);
}

}  // namespace
}  // namespace memx::test
