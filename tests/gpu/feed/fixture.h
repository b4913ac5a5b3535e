// Feeds on the fake driver, and a reader that checks every byte it is given.
#pragma once

#include <algorithm>

#include "gpu/decode/kernel_ptx.h"
#include "gpu/feed/feed.h"
#include "tests/gpu/decode/fake_kernel.h"
#include "tests/gpu/fixture.h"

namespace memx::test {

using Data = std::vector<std::byte>;
using gpu::Feed;
using gpu::TensorRun;

inline bool built_with_kernel() { return *gpu::decode::kernel_ptx() != '\0'; }

#define MEMX_SKIP_WITHOUT_KERNEL() \
  if (!built_with_kernel()) GTEST_SKIP() << "this build had no nvcc"

/// Four tensors in each layer, of odd sizes, which together take about four VBAR pages.
inline std::vector<Data> layers_of_weights(size_t layers) {
  std::vector<Data> tensors;
  for (size_t layer = 0; layer < layers; ++layer) {
    for (const size_t size : {130, 40'002, 150'000, 70'006}) {
      tensors.push_back(bf16_weights(size, tensors.size()));
    }
  }
  return tensors;
}

inline std::vector<gpu::HostTensor> in_host_memory(const std::vector<Data>& tensors) {
  std::vector<gpu::HostTensor> sources;
  sources.reserve(tensors.size());
  for (const Data& each : tensors) sources.push_back({each.data(), each.size(), Element::kBf16});
  return sources;
}

inline gpu::FeedOptions small_options() {
  return {.vbar = {.page_size = kVbarPage}, .host_budget_bytes = 1 * kMiB, .pool_bytes = 64 * kMiB};
}

/// Not counting those of a prefetch that is under way, for which stats() waits.
inline uint64_t pinned_pages(Feed& feed) {
  feed.stats();
  return feed.vbar().snapshot().pinned_pages;
}

/// Copies tensors out on many streams, and looks at them only later, the newest stream first. The
/// fake runs only what a wait covers, so any missing order between streams shows as wrong bytes.
class Reader {
 public:
  static constexpr size_t kStreams = 5;

  Reader(gpu::Device& device, const std::vector<Data>& expected)
      : device_(device),
        expected_(expected),
        copies_(must(gpu::PinnedBuffer::allocate(device.context(), nobody_, 24 * kMiB))) {
    while (streams_.size() < kStreams) {
      streams_.push_back(must(gpu::Stream::create(device.context())));
    }
  }
  ~Reader() { EXPECT_EQ(count_wrong(), 0U); }

  gpu::cu::Stream next_stream() { return streams_[++turn_ % kStreams].get(); }

  /// Queues the copies of an acquired run.
  Status queue(TensorRun run, const gpu::cu::Address* addresses, gpu::cu::Stream stream) {
    for (size_t i = 0; i < run.count; ++i) {
      const size_t size = expected_[run.first + i].size();
      EXPECT_EQ(addresses[i] % 256, 0U);
      if (size == 0) continue;
      MEMX_CHECK(used_ + size <= copies_.size());
      MEMX_TRY(device_.context().call(gpu::driver().memcpy_dtoh_async, copies_.data() + used_,
                                      addresses[i], size, stream));
      queued_.emplace_back(run.first + i, std::exchange(used_, used_ + size));
    }
    return {};
  }

  /// Acquires, queues and releases. Returns the addresses.
  std::vector<gpu::cu::Address> read(Feed& feed, TensorRun run) {
    std::vector<gpu::cu::Address> addresses(run.count);
    const gpu::cu::Stream stream = next_stream();
    const Status status = feed.acquire(run, stream, addresses.data());
    if (!status.ok()) throw std::runtime_error(std::string(status.message()));
    EXPECT_OK(queue(run, addresses.data(), stream));
    EXPECT_OK(feed.release(run, stream));
    return addresses;
  }

  /// Reads all tensors in runs of `step`, and checks them. Returns their addresses.
  std::vector<gpu::cu::Address> pass(Feed& feed, size_t step = 4) {
    std::vector<gpu::cu::Address> addresses;
    for (size_t first = 0; first < expected_.size(); first += step) {
      const auto more = read(feed, {first, std::min(step, expected_.size() - first)});
      addresses.insert(addresses.end(), more.begin(), more.end());
    }
    EXPECT_EQ(count_wrong(), 0U);
    return addresses;
  }

  /// Waits for the copies. Their memory is then used again from its start.
  size_t count_wrong() {
    for (size_t i = 0; i < kStreams; ++i) {
      EXPECT_OK(streams_[(turn_ + kStreams - i) % kStreams].synchronize());
    }
    const size_t wrong = std::ranges::count_if(queued_, [&](const auto& copy) {
      const Data& expected = expected_[copy.first];
      return std::memcmp(copies_.data() + copy.second, expected.data(), expected.size()) != 0;
    });
    std::memset(copies_.data(), 0, std::exchange(used_, 0));
    queued_.clear();
    return wrong;
  }

  /// Where the first copy after count_wrong() goes, and where a graph of it goes again.
  Data first_copy(size_t size) const { return {copies_.data(), copies_.data() + size}; }

 private:
  gpu::Device& device_;
  const std::vector<Data>& expected_;
  const gpu::HostBudget nobody_;
  gpu::PinnedBuffer copies_;
  std::vector<gpu::Stream> streams_;
  size_t turn_ = 0;
  size_t used_ = 0;
  /// A tensor, and the place of its copy.
  std::vector<std::pair<size_t, size_t>> queued_;
};

class OnFeed : public OnFakeGpu {
 protected:
  void SetUp() override {
    OnFakeGpu::SetUp();
    fake_cuda_add_decode_kernel();
    device = open_device();
    reader.emplace(*device, tensors);
  }
  void TearDown() override {
    reader.reset();
    device.reset();
    OnFakeGpu::TearDown();
  }

  void set_budget(uint64_t pages) { EXPECT_OK(device->vram().set_budget(pages * kVbarPage)); }
  std::unique_ptr<Feed> bind(gpu::FeedOptions options = small_options()) {
    return must(Feed::create(device, in_host_memory(tensors), std::move(options)));
  }

  /// What one more pass moves.
  gpu::Uploader::Counters moved_by_pass(Feed& feed) {
    const gpu::Uploader::Counters before = feed.stats().moved;
    fake_cuda::run_all_work();
    const uint64_t uploaded = fake_cuda::uploaded_bytes();
    reader->pass(feed);
    const gpu::Uploader::Counters after = feed.stats().moved;
    fake_cuda::run_all_work();
    EXPECT_EQ(after.sent_bytes - before.sent_bytes, fake_cuda::uploaded_bytes() - uploaded);
    return {after.delivered_bytes - before.delivered_bytes, after.sent_bytes - before.sent_bytes,
            after.packed_bytes - before.packed_bytes};
  }

  /// 64 pages.
  std::vector<Data> tensors = layers_of_weights(16);
  std::shared_ptr<gpu::Device> device;
  std::optional<Reader> reader;
};

}  // namespace memx::test
