// Every byte that a feed delivers, against the CPU's.
#include <algorithm>
#include <cstring>

#include "tools/memx-gpu-check/check.h"

namespace memx::gpu_check {
namespace {

using gpu::Feed;
using gpu::TensorRun;
namespace cu = gpu::cu;

/// Copies layers to the host on two streams, and waits only when its buffer is full. So, as in a
/// real pass, tensors are released and their memory is reused while work on them is still queued.
/// Not thread-safe.
class Witness {
 public:
  static Result<std::unique_ptr<Witness>> create(const Subject& subject) {
    MEMX_ASSIGN(gpu::PinnedBuffer buffer,
                subject.device->allocate_pinned(
                    std::min(subject.options.host_budget_bytes / 8, uint64_t{256} * kMiB)));
    std::unique_ptr<Witness> witness(new Witness(subject, std::move(buffer)));
    while (witness->streams_.size() < 2) {
      MEMX_ASSIGN(gpu::Stream stream, gpu::Stream::create(subject.device->context()));
      witness->streams_.push_back(std::move(stream));
    }
    return witness;
  }
  Witness(const Witness&) = delete;
  ~Witness() {
    for (const gpu::Stream& stream : streams_) std::ignore = stream.synchronize();
  }

  /// Calls `before` with each layer's number. Returns the tensors' addresses.
  Result<std::vector<cu::Address>> pass(Feed& feed,
                                        const std::function<Status(size_t)>& before = {}) {
    std::vector<cu::Address> addresses(subject_.tensors.size());
    for (size_t layer = 0; layer < subject_.layers.size(); ++layer) {
      if (before) MEMX_TRY(before(layer));
      const TensorRun run = subject_.layers[layer];
      const cu::Stream stream = streams_[layer % streams_.size()].get();
      MEMX_TRY(feed.acquire(run, stream, &addresses[run.first]));
      for (size_t tensor = run.first; tensor < run.end(); ++tensor) {
        MEMX_TRY(queue(tensor, addresses[tensor], stream));
      }
      MEMX_TRY(feed.release(run, stream));
    }
    MEMX_TRY(compare());
    return addresses;
  }

 private:
  struct Copy {
    size_t tensor;
    uint64_t offset;
    Bytes bytes;
  };

  Witness(const Subject& subject, gpu::PinnedBuffer buffer)
      : subject_(subject), buffer_(std::move(buffer)) {}

  Status queue(size_t tensor, cu::Address address, cu::Stream stream) {
    const uint64_t size = subject_.tensors[tensor].size;
    for (uint64_t offset = 0; offset < size;) {
      if (used_ == buffer_.size()) MEMX_TRY(compare());
      const MutableBytes to =
          buffer_.bytes().subspan(used_, std::min<uint64_t>(size - offset, buffer_.size() - used_));
      MEMX_TRY(subject_.device->transfers().download(to, address + offset, stream));
      copies_.push_back({tensor, offset, to});
      used_ += to.size();
      offset += to.size();
    }
    return {};
  }

  Status compare() {
    for (const gpu::Stream& stream : streams_) MEMX_TRY(stream.synchronize());
    for (const Copy& copy : copies_) {
      expected_.resize(copy.bytes.size());
      MEMX_TRY(subject_.tensors[copy.tensor].read(copy.offset, expected_));
      if (std::memcmp(expected_.data(), copy.bytes.data(), expected_.size()) == 0) continue;
      const auto [right, wrong] = std::ranges::mismatch(expected_, copy.bytes);
      return fail(EBADMSG, "byte {} of {} is {:#04x} on the GPU, but should be {:#04x}",
                  copy.offset + (right - expected_.begin()), subject_.names[copy.tensor],
                  static_cast<int>(*wrong), static_cast<int>(*right));
    }
    copies_.clear();
    used_ = 0;
    return {};
  }

  const Subject& subject_;
  gpu::PinnedBuffer buffer_;
  size_t used_ = 0;
  std::vector<gpu::Stream> streams_;
  std::vector<Copy> copies_;
  std::vector<std::byte> expected_;
};

/// Passes in a budget that is too small, while activations come and go.
Status under_eviction(const Subject& subject, Witness& witness, gpu::FeedOptions options,
                      std::string_view title) {
  gpu::Vram& vram = subject.device->vram();
  const uint64_t spare = 4 * options.vbar.page_size;
  const uint64_t budget =
      std::max(subject.total_bytes() / 2, 2 * subject.largest_layer_bytes() + 2 * spare);
  MEMX_TRY(vram.set_budget(budget));
  MEMX_ASSIGN(const auto feed, Feed::create(subject.device, subject.tensors, std::move(options)));

  std::optional<gpu::DeviceBuffer> activations;
  const auto press = [&](size_t layer) -> Status {
    if (layer % 4 == 3) activations.reset();
    if (layer % 4 != 1) return {};
    MEMX_ASSIGN(activations, vram.allocate(spare));
    return {};
  };
  MEMX_TRY(witness.pass(*feed).status());
  MEMX_TRY(witness.pass(*feed, press).status());
  MEMX_TRY(witness.pass(*feed).status());
  const gpu::VbarSnapshot pages = feed->vbar().snapshot();
  print_row(title, fmt::format("right in {} of VRAM; {} pages evicted, {} faults offloaded",
                               format_size(budget), pages.evicted_pages, pages.offloaded_faults));
  return {};
}

Status through_sleep(const Subject& subject, Witness& witness) {
  MEMX_TRY(subject.device->vram().set_budget(std::nullopt));
  MEMX_ASSIGN(const auto feed, Feed::create(subject.device, subject.tensors, subject.options));
  const auto in_vbar = [&](cu::Address address) {
    return address - feed->vbar().base() < feed->vbar().size();
  };
  MEMX_ASSIGN(const auto before, witness.pass(*feed));
  for (const Feed::Depth depth : {Feed::Depth::kPool, Feed::Depth::kDisk}) {
    MEMX_TRY(feed->sleep(depth));
    const gpu::DeviceSnapshot asleep = subject.device->vram().snapshot();
    if (const uint64_t kept = asleep.mapped_bytes + asleep.allocated_bytes) {
      return fail(EBADMSG, "a sleeping model still has {} on the GPU", format_size(kept));
    }
    MEMX_TRY(feed->wake());
    MEMX_ASSIGN(const auto after, witness.pass(*feed));
    for (size_t i = 0; i < after.size(); ++i) {
      if (after[i] == before[i] || !in_vbar(after[i]) || !in_vbar(before[i])) continue;
      return fail(EBADMSG, "{} woke at another address", subject.names[i]);
    }
  }
  print_row("bytes, sleep and wake", "right, at the same addresses");
  return {};
}

}  // namespace

Status check_bytes(const Subject& subject) {
  MEMX_ASSIGN(const auto witness, Witness::create(subject));
  gpu::FeedOptions options = subject.options;
  MEMX_TRY(under_eviction(subject, *witness, options, "bytes, pinned pool"));
  options.pool_bytes = 0;
  MEMX_TRY(under_eviction(subject, *witness, options, "bytes, from the file"));
  options.use_kernel = false;
  MEMX_TRY(under_eviction(subject, *witness, options, "bytes, CPU decode"));
  return through_sleep(subject, *witness);
}

}  // namespace memx::gpu_check
