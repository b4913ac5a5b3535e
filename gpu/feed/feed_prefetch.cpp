// Sending tensors before they are asked for.
#include <algorithm>

#include "gpu/feed/feed.h"

namespace memx::gpu {
namespace {

/// Prefetch looks no further than this many tensors, or than this many of the largest run.
constexpr size_t kMostSteps = 256;
constexpr uint64_t kRunsAhead = 2;

}  // namespace

void Feed::learn_order(TensorRun run) {
  // A weight that is tied to the one before it is no reason to prefetch it.
  if (last_acquired_ && !run.contains(*last_acquired_)) {
    tensors_[*last_acquired_].successor = run.first;
  }
  for (size_t index = run.first; index < run.end(); ++index) {
    if (index + 1 < run.end()) tensors_[index].successor = index + 1;
    tensors_[index].ahead = false;
  }
  last_acquired_ = run.end() - 1;
  if (!has_slices(run)) largest_run_bytes_ = std::max(largest_run_bytes_, bytes_of(run));
}

Result<Fence> Feed::send(size_t tensor, const Slices& slices, cu::Address to, Uploader::Reuse reuse,
                         Lease& lease) {
  if (lease.yields == nullptr) return uploader_->upload(tensor, slices, to, reuse);
  in_flight_ = tensor;
  lease.yields->unlock();
  Result<Fence> arrival = uploader_->upload(tensor, slices, to, reuse);
  lease.yields->lock();
  in_flight_.reset();
  landed_.notify_all();
  return arrival;
}

// It is only a guess, and whatever fails here fails again for whoever wants that tensor.
void Feed::prefetch() {
  // The thread looks again at what comes next before it ends.
  if (prefetcher_.running()) return;
  const auto needs_packing = [this](Lock* yields) {
    const Result<bool> stopped = prefetch_until_packing(yields);
    return stopped.ok() && *stopped;
  };
  if (!needs_packing(nullptr)) return;
  prefetcher_.start(mutex_, [needs_packing](Lock& lock) { return needs_packing(&lock); });
}

Result<bool> Feed::prefetch_until_packing(Lock* yields) {
  MEMX_ASSIGN(const auto entered, device_->context().enter());
  // Holding what comes sooner keeps what comes later from taking its place.
  Lease sooner{.run = {}, .stream = nullptr, .yields = yields};
  const Undo undo{*this, sooner};
  uint64_t ahead_bytes = 0;
  size_t index = *last_acquired_;
  for (size_t step = 0; step < std::min(kMostSteps, tensors_.size()); ++step) {
    index = tensors_[index].successor;
    Tensor& tensor = tensors_[index];
    const uint64_t size = sources_[index].size;
    if (ahead_bytes >= kRunsAhead * largest_run_bytes_) break;
    // Which slices will be wanted is known only when they are.
    if (size != 0 && tensor.signature.empty() && !has_slices({index, 1})) {
      const Temporaries::Temporary* temporary = temporaries_.find(index);
      const bool is_missing = temporary == nullptr || !temporary->arrival;
      if (is_missing && yields == nullptr && !uploader_->is_pooled(index)) return true;
      MEMX_ASSIGN(const bool resident, temporary ? false : make_resident({index, 1}, sooner));
      // A pin would keep tensors of higher priority out.
      MEMX_TRY(unpin(sooner.pins, uploader_->stream()));
      if (!resident) {
        MEMX_ASSIGN(temporary, make_temporary(index, sooner));
        if (temporary == nullptr) break;
      }
      tensor.ahead = true;
      if (is_missing) prefetched_bytes_ += size;
      // The caller may have moved on while the mutex was free.
      if (is_missing && yields != nullptr) return true;
    }
    if (tensor.ahead) ahead_bytes += size;
  }
  return false;
}

}  // namespace memx::gpu
