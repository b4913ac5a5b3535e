// The figures, each against its target.
#include <algorithm>
#include <chrono>

#include "tools/memx-gpu-check/check.h"

namespace memx::gpu_check {
namespace {

using gpu::Feed;
using gpu::TensorRun;
namespace cu = gpu::cu;

constexpr double kPoolTarget = 1.3;
constexpr double kKernelTarget = 10;
constexpr double kOverheadTarget = 0.02;

std::string rate(double bytes_per_second) {
  return fmt::format("{:.1f} GB/s", bytes_per_second / 1e9);
}

/// Not thread-safe.
class Meter {
 public:
  Meter(const Subject& subject, gpu::Stream stream)
      : subject_(subject), device_(*subject.device), stream_(std::move(stream)) {}

  Result<bool> run() {
    MEMX_TRY(device_.vram().set_budget(std::nullopt));
    MEMX_TRY(measure_link());
    MEMX_TRY(measure_offloaded());
    MEMX_TRY(measure_kernel());
    MEMX_TRY(measure_resident());
    return all_met_;
  }

 private:
  /// The median, on the host's clock, from the first call to the end of the device's work.
  Result<double> seconds_of(const std::function<Status()>& work) const {
    constexpr size_t kWarmUps = 3;
    std::array<double, 7> times{};
    for (size_t round = 0; round < kWarmUps + times.size(); ++round) {
      const auto start = std::chrono::steady_clock::now();
      const Status queued = work();
      MEMX_TRY(device_.context().synchronize());
      MEMX_TRY(queued);
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (round >= kWarmUps) times[round - kWarmUps] = taken.count();
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  void judge(std::string_view title, std::string_view figures, bool met) {
    print_row(title, fmt::format("{}: {}", figures, met ? "met" : "MISSED"));
    all_met_ = all_met_ && met;
  }

  /// `use` gets each layer while it is acquired, with its tensors' addresses.
  Status pass(Feed& feed, const std::function<Status(TensorRun, const cu::Address*)>& use) {
    addresses_.resize(subject_.tensors.size());
    for (const TensorRun layer : subject_.layers) {
      MEMX_TRY(feed.acquire(layer, stream_.get(), &addresses_[layer.first]));
      if (use) MEMX_TRY(use(layer, addresses_.data()));
      MEMX_TRY(feed.release(layer, stream_.get()));
    }
    return {};
  }

  Status measure_link() {
    const size_t size = std::min({subject_.total_bytes(), subject_.options.pool_bytes, 256 * kMiB});
    MEMX_ASSIGN(const gpu::PinnedBuffer from, device_.allocate_pinned(size));
    MEMX_ASSIGN(const gpu::DeviceBuffer to, device_.vram().allocate(size));
    std::ranges::fill(from.bytes(), std::byte{1});
    MEMX_ASSIGN(const double seconds, seconds_of([&] {
                  return device_.transfers().upload(to.address(), from.bytes(), stream_.get());
                }));
    link_rate_ = static_cast<double>(size) / seconds;
    print_row("raw pinned copy", rate(link_rate_));
    return {};
  }

  Status measure_offloaded() {
    MEMX_ASSIGN(const auto feed, Feed::create(subject_.device, subject_.tensors, subject_.options));
    MEMX_TRY(feed->vbar().set_watermark(0));
    gpu::Uploader::Counters before;
    MEMX_ASSIGN(const double seconds, seconds_of([&] {
                  before = feed->stats().moved;
                  return pass(*feed, {});
                }));
    const gpu::Uploader::Counters after = feed->stats().moved;
    const auto delivered = static_cast<double>(after.delivered_bytes - before.delivered_bytes);
    if (delivered == 0) {
      print_row("from the pinned pool", "not measured: the temporaries hold the whole model");
      return {};
    }
    const auto sent = static_cast<double>(after.sent_bytes - before.sent_bytes);
    const double gain = delivered / seconds / link_rate_;
    print_row("compression on the bus", fmt::format("{:.2f}x", delivered / sent));
    if (const uint64_t packed = after.packed_bytes - before.packed_bytes) {
      print_row("beyond the pinned pool", format_size(packed) + " a pass; raise MEMX_BUDGET");
    }
    judge("from the pinned pool",
          fmt::format("{}, {:.2f}x the raw copy; target {}x", rate(delivered / seconds), gain,
                      kPoolTarget),
          gain >= kPoolTarget);
    return {};
  }

  /// Launches of a feed's size, over more output than the card's cache holds.
  Status measure_kernel() {
    MEMX_ASSIGN(const auto kernel, gpu::decode::Launcher::load(device_));
    const auto largest = std::ranges::max_element(subject_.tensors, {}, &gpu::HostTensor::size);
    const size_t size = std::min<uint64_t>(largest->size, gpu::kLargestPiece);
    std::vector<std::byte> room(gpu::decode::batch_bound(divide_up(size, kPageSize)));
    MEMX_ASSIGN(const gpu::Packed packed,
                gpu::Packer({&*largest, 1}).pack(0, 0, size, gpu::Packer::Form::kSmallest, room));
    if (!packed.encoded) {
      print_row("decode kernel", "not measured: the largest tensor does not compress");
      return {};
    }

    const size_t stride = round_up(size, kPageSize);
    const size_t launches = std::max<size_t>(std::min(subject_.total_bytes(), kGiB) / stride, 1);
    MEMX_ASSIGN(const gpu::DeviceBuffer batch, device_.vram().allocate(packed.bytes.size()));
    MEMX_ASSIGN(const gpu::DeviceBuffer out, device_.vram().allocate(launches * stride));
    MEMX_TRY(device_.transfers().upload(batch.address(), packed.bytes, stream_.get()));
    MEMX_ASSIGN(const double seconds, seconds_of([&]() -> Status {
                  for (size_t i = 0; i < launches; ++i) {
                    MEMX_TRY(kernel->launch(batch.address(), packed.bytes.size(),
                                            out.address() + i * stride, size, stream_.get()));
                  }
                  return {};
                }));
    // What the link delivers is encoded, so that is what the kernel has to keep up with.
    const double taken_in = static_cast<double>(launches * packed.bytes.size()) / seconds;
    judge("decode kernel",
          fmt::format("{} out, {} in, {:.1f}x the link; target {}x",
                      rate(static_cast<double>(launches * size) / seconds), rate(taken_in),
                      taken_in / link_rate_, kKernelTarget),
          taken_in / link_rate_ >= kKernelTarget);
    return {};
  }

  /// The work is one copy of each tensor, which like a step of decoding is bound by memory.
  Status measure_resident() {
    MEMX_ASSIGN(const auto feed, Feed::create(subject_.device, subject_.tensors, subject_.options));
    MEMX_ASSIGN(const auto sink, device_.vram().allocate(subject_.largest_layer_bytes()));
    const auto work = [&](TensorRun layer, const cu::Address* addresses) -> Status {
      for (size_t i = layer.first; i < layer.end(); ++i) {
        if (subject_.tensors[i].size == 0) continue;
        MEMX_TRY(device_.context().call(gpu::driver().memcpy_dtod_async, sink.address(),
                                        addresses[i], subject_.tensors[i].size, stream_.get()));
      }
      return {};
    };
    MEMX_TRY(pass(*feed, {}));
    if (feed->stats().temporary_bytes != 0) {
      print_row("a pass that fits", "not measured: the model does not fit the card");
      return {};
    }
    MEMX_ASSIGN(const double paged, seconds_of([&] { return pass(*feed, work); }));

    const TensorRun all{0, subject_.tensors.size()};
    MEMX_TRY(feed->acquire(all, stream_.get(), addresses_.data()));
    MEMX_ASSIGN(const double plain, seconds_of([&] { return work(all, addresses_.data()); }));
    MEMX_TRY(feed->release(all, stream_.get()));
    const double extra = paged / plain - 1;
    judge("a pass that fits",
          fmt::format("{:.3f} ms against {:.3f} ms, {:+.1f}%; target under {}%", paged * 1e3,
                      plain * 1e3, extra * 100, kOverheadTarget * 100),
          extra < kOverheadTarget);
    return {};
  }

  const Subject& subject_;
  gpu::Device& device_;
  gpu::Stream stream_;
  std::vector<cu::Address> addresses_;
  double link_rate_ = 0;
  bool all_met_ = true;
};

}  // namespace

Result<bool> measure_speed(const Subject& subject) {
  // As a feed's stream for decoding is.
  MEMX_ASSIGN(gpu::Stream stream,
              gpu::Stream::create(subject.device->context(), gpu::Stream::Priority::kHighest));
  return Meter(subject, std::move(stream)).run();
}

}  // namespace memx::gpu_check
