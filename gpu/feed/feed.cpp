// A feed's life, and its sleep.
#include "gpu/feed/feed.h"

#include <algorithm>
#include <numeric>

#include "core/log.h"
#include "gpu/feed/placement.h"

namespace memx::gpu {
namespace {

/// In a budget, so that little of it is lost to rounding.
constexpr uint64_t kLeastPages = 32;
constexpr uint64_t kMostPassesToReview = 64;
/// More than any card's addresses, and far from overflow.
constexpr uint64_t kMostBytes = uint64_t{1} << 48;

size_t piece_bytes_for(std::span<const HostTensor> sources, uint64_t smaller_budget) {
  uint64_t largest = 0;
  for (const HostTensor& source : sources) largest = std::max(largest, source.size);
  const uint64_t affordable = round_down(smaller_budget / 32, kPageSize);
  return std::clamp<uint64_t>(std::min(round_up(largest, kPageSize), affordable), kPageSize,
                              kLargestPiece);
}

/// What VBAR pages could take without evicting any.
Result<uint64_t> spare_bytes(Device& device) {
  MEMX_ASSIGN(const MemoryInfo card, device.context().memory_info());
  const DeviceSnapshot vram = device.vram().snapshot();
  return std::min(left_after(vram.budget_bytes, vram.mapped_bytes + vram.allocated_bytes),
                  left_after(card.free_bytes, vram.headroom_bytes));
}

/// Null if the processor has to decode.
Result<std::unique_ptr<decode::Launcher>> load_kernel(Device& device) {
  Result<std::unique_ptr<decode::Launcher>> kernel = decode::Launcher::load(device);
  if (kernel.status().code() != ENOTSUP) return kernel;
  log(LogLevel::kWarning,
      kernel.status().in("weights will cross the bus uncompressed, which is slower").message());
  return nullptr;
}

}  // namespace

Result<std::unique_ptr<Feed>> Feed::create(std::shared_ptr<Device> device,
                                           std::vector<HostTensor> sources, FeedOptions options) {
  std::unique_ptr<Feed> feed(new Feed(std::move(device), std::move(sources)));
  Device& gpu = *feed->device_;
  MEMX_TRY(feed->lay_out(std::move(options.vbar)));

  std::unique_ptr<decode::Launcher> kernel;
  if (options.use_kernel) {
    MEMX_ASSIGN(kernel, load_kernel(gpu));
  }
  const uint64_t budget = std::min(options.host_budget_bytes, gpu.vram().snapshot().budget_bytes);
  const Uploader::Sizes sizes{piece_bytes_for(feed->sources_, budget), options.pool_bytes,
                              options.host_budget_bytes / 10};
  MEMX_ASSIGN(feed->uploader_, Uploader::create(gpu, feed->sources_, std::move(kernel), sizes));
  return feed;
}

Feed::Feed(std::shared_ptr<Device> device, std::vector<HostTensor> sources)
    : device_(std::move(device)),
      sources_(std::move(sources)),
      tensors_(sources_.size()),
      temporaries_(*device_, sources_.size()) {
  for (size_t index = 0; index < tensors_.size(); ++index) {
    tensors_[index].successor = (index + 1) % tensors_.size();
  }
}

Feed::~Feed() {
  Lock lock(mutex_);
  prefetcher_.stop(lock);
  // No fence covers the work on what was never released.
  if (!leases_.empty() && !device_->context().synchronize().ok()) {
    warn_if_failed(device_->context().synchronize());
  }
}

Status Feed::lay_out(VbarOptions options) {
  std::vector<uint64_t> sizes;
  uint64_t total = 0;
  for (const HostTensor& source : sources_) {
    if (source.size > kMostBytes - total) return fail(EINVAL, "the tensors' sizes are absurd");
    sizes.push_back(round_up(source.size, kTensorAlignment));
    total += sizes.back();
  }
  const DeviceSnapshot vram = device_->vram().snapshot();
  if (options.page_size == 0) {
    MEMX_ASSIGN(const uint64_t unit, PhysicalPage::granularity(device_->context()));
    const uint64_t wanted = std::min(vram.budget_bytes / kLeastPages, kDefaultVbarPage);
    options.page_size = std::max(round_down(wanted, unit), unit);
  }
  MEMX_ASSIGN(vbar_, Vbar::create(device_, std::max(total, kTensorAlignment), std::move(options)));

  MEMX_ASSIGN(const uint64_t spare, spare_bytes(*device_));
  // Tensors that fit stay in one strip, so that one fault covers any run of them.
  const bool fits = round_up(total, vbar_->page_size()) <= spare + vram.mapped_bytes;
  const std::vector<size_t> order = spread_order(sizes, fits ? UINT64_MAX : vbar_->page_size());
  uint64_t offset = 0;
  // A pass needs only part of a tensor that has slices, so those are the first to be offloaded.
  for (const bool on_top : {false, true}) {
    for (const size_t index : order) {
      if (on_top != (!fits && has_slices({index, 1}))) continue;
      tensors_[index].offset = std::exchange(offset, offset + sizes[index]);
    }
  }
  // Nobody else may carve these addresses.
  return vbar_->carve(vbar_->size()).status();
}

Status Feed::review_temporaries() {
  if (temporaries_.capacity() == 0) return {};
  if (review_.acquired_bytes / review_.passes < vbar_->size() || temporaries_.any_held()) return {};
  review_.acquired_bytes = 0;
  if (std::exchange(review_.temporaries_used, false)) {
    // They may be all that keeps the tensors from fitting.
    const VbarSnapshot pages = vbar_->snapshot();
    const uint64_t missing = (pages.pages.size() - pages.resident_pages) * pages.page_bytes;
    MEMX_ASSIGN(const uint64_t spare, spare_bytes(*device_));
    if (missing > spare + temporaries_.capacity()) return {};
  }
  review_.passes = std::min(2 * review_.passes, kMostPassesToReview);
  return temporaries_.clear();
}

Status Feed::unpin_captured() {
  if (captured_.empty()) return {};
  // A graph may be running on any stream.
  MEMX_TRY(device_->context().synchronize());
  for (Lease& lease : captured_) MEMX_TRY(unpin(lease.pins, uploader_->stream()));
  return {};
}

Status Feed::release_captured() {
  return locked([&](Lock&) -> Status {
    MEMX_TRY(unpin_captured());
    captured_.clear();
    return {};
  });
}

Status Feed::sleep(Depth depth) {
  return locked([&](Lock& lock) -> Status {
    prefetcher_.stop(lock);
    if (!leases_.empty()) {
      return fail(EBUSY, "tensor {} is acquired; release it before the model sleeps",
                  leases_.front().run.first);
    }
    for (size_t index = 0; depth == Depth::kPool && index < tensors_.size(); ++index) {
      if (!tensors_[index].signature.empty()) MEMX_TRY(uploader_->keep(index));
    }
    MEMX_TRY(unpin_captured());
    MEMX_TRY(temporaries_.clear());
    MEMX_TRY(uploader_->trim(depth == Depth::kDisk));
    for (Tensor& tensor : tensors_) {
      tensor.slept = tensor.slept || !tensor.signature.empty();
      tensor.signature.clear();
      tensor.ahead = false;
    }
    return vbar_->release_pages().status();
  });
}

Status Feed::wake() {
  return locked([&](Lock& lock) -> Status {
    prefetcher_.stop(lock);
    vbar_->prioritize();
    MEMX_TRY(uploader_->prepare());
    for (Lease& captured : captured_) {
      Lease lease{captured.run, nullptr, true};
      const Undo undo{*this, lease};
      for (TensorRun rest = lease.run; rest.count > 0;) {
        const TensorRun part = neighbours(rest);
        MEMX_ASSIGN(const bool resident, make_resident(part, lease));
        if (!resident) {
          return fail(ENOMEM,
                      "GPU {} has no room for tensor {}, which a graph has captured; free memory "
                      "and wake the model again before the graph runs",
                      device_->context().ordinal(), part.first);
        }
        rest = {part.end(), rest.count - part.count};
      }
      // Any pins that it still had are undone in place of the new ones.
      std::swap(captured.pins, lease.pins);
    }

    std::vector<size_t> order(tensors_.size());
    std::iota(order.begin(), order.end(), size_t{0});
    std::ranges::sort(order, {}, [&](size_t index) { return tensors_[index].offset; });
    for (const size_t index : order) {
      if (!tensors_[index].slept) continue;
      Lease lease{{index, 1}, nullptr, false};
      const Undo undo{*this, lease};
      MEMX_TRY(make_resident(lease.run, lease).status());
      tensors_[index].slept = false;
    }
    // A graph waits for no event of ours.
    return device_->context().synchronize(uploader_->stream());
  });
}

FeedStats Feed::stats() {
  Lock lock(mutex_);
  // So that the figures are those of one moment.
  prefetcher_.stop(lock);
  const VbarSnapshot pages = vbar_->snapshot();
  uint64_t tensor_bytes = 0;
  for (const HostTensor& source : sources_) tensor_bytes += source.size;
  return {.has_kernel = uploader_->has_kernel(),
          .tensor_bytes = tensor_bytes,
          .resident_bytes = pages.resident_pages * pages.page_bytes,
          .temporary_bytes = temporaries_.capacity(),
          .pool_bytes = uploader_->pool_bytes(),
          .moved = uploader_->counters(),
          .prefetched_bytes = prefetched_bytes_};
}

}  // namespace memx::gpu
