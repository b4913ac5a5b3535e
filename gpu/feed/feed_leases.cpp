// Acquiring and releasing tensors.
#include <algorithm>

#include "gpu/feed/feed.h"

namespace memx::gpu {

Feed::Undo::~Undo() {
  for (Temporaries::Temporary* temporary : lease.temporaries) --temporary->holds;
  const cu::Stream uploads = feed.uploader_->stream();
  if (!feed.unpin(lease.pins, uploads).ok()) warn_if_failed(feed.unpin(lease.pins, uploads));
}

Status Feed::unpin(std::vector<Pin>& pins, cu::Stream stream) {
  for (; !pins.empty(); pins.pop_back()) {
    MEMX_TRY(vbar_->unpin(pins.back().offset, pins.back().size, stream));
  }
  return {};
}

uint64_t Feed::bytes_of(TensorRun run) const {
  uint64_t bytes = 0;
  for (size_t index = run.first; index < run.end(); ++index) {
    bytes += round_up(sources_[index].size, kTensorAlignment);
  }
  return bytes;
}

bool Feed::has_slices(TensorRun run) const {
  return std::ranges::any_of(std::span(sources_).subspan(run.first, run.count),
                             [](const HostTensor& source) { return source.slices > 1; });
}

TensorRun Feed::neighbours(TensorRun run) const {
  size_t end = run.first + 1;
  while (end < run.end() &&
         tensors_[end].offset == tensors_[end - 1].offset + bytes_of({end - 1, 1})) {
    ++end;
  }
  return {run.first, end - run.first};
}

Result<bool> Feed::make_resident(TensorRun run, Lease& lease) {
  const Pin pin{tensors_[run.first].offset, bytes_of(run)};
  if (pin.size == 0) return true;
  lease.pins.reserve(lease.pins.size() + 1);
  MEMX_ASSIGN(const std::optional<Signature> serials, vbar_->fault(pin.offset, pin.size));
  if (!serials) return false;
  lease.pins.push_back(pin);

  const uint64_t page = vbar_->page_size();
  for (size_t index = run.first; index < run.end(); ++index) {
    Tensor& tensor = tensors_[index];
    if (sources_[index].size == 0) continue;
    const uint64_t first = tensor.offset / page;
    const auto own = std::span(*serials).subspan(
        first - pin.offset / page, divide_up(tensor.offset + sources_[index].size, page) - first);
    if (std::ranges::equal(own, tensor.signature)) continue;
    tensor.signature.clear();
    MEMX_ASSIGN(tensor.arrival, send(index, sources_[index].all_slices(),
                                     vbar_->base() + tensor.offset, Uploader::Reuse::kOnce, lease));
    tensor.signature.assign(own.begin(), own.end());
  }
  return true;
}

Result<Temporaries::Temporary*> Feed::make_temporary(size_t tensor, Lease& lease) {
  Temporaries::Temporary* temporary = temporaries_.find_or_place(tensor, sources_[tensor].size);
  if (temporary == nullptr) return temporary;
  lease.temporaries.push_back(temporary);
  ++temporary->holds;
  const HostTensor& source = sources_[tensor];
  const Slices wanted = lease.slices && source.slices > 1 ? *lease.slices : source.all_slices();
  Slices missing, sent;
  std::ranges::set_difference(wanted, temporary->sent, std::back_inserter(missing));
  if (missing.empty()) return temporary;
  std::ranges::set_union(wanted, temporary->sent, std::back_inserter(sent));

  // Later slices disturb no reader of earlier ones, so only a new place has to wait for its uses.
  const bool is_new = !temporary->arrival;
  if (is_new) {
    for (const Fence& use : temporary->uses) MEMX_TRY(uploader_->wait_for(*use));
  }
  MEMX_ASSIGN(temporary->arrival,
              send(tensor, missing, temporary->address, Uploader::Reuse::kOften, lease));
  if (is_new) temporary->uses.clear();
  temporary->sent = std::move(sent);
  return temporary;
}

Result<bool> Feed::take(Lease& lease, cu::Address* addresses) {
  std::vector<size_t> offloaded;
  for (TensorRun rest = lease.run; rest.count > 0;) {
    const TensorRun part = neighbours(rest);
    MEMX_ASSIGN(const bool all_resident, make_resident(part, lease));
    for (size_t index = part.first; index < part.end(); ++index) {
      addresses[index - lease.run.first] = vbar_->base() + tensors_[index].offset;
      if (all_resident) continue;
      // The watermark may run through the part.
      MEMX_ASSIGN(const bool resident, part.count > 1 ? make_resident({index, 1}, lease) : false);
      if (resident) continue;
      tensors_[index].signature.clear();
      offloaded.push_back(index);
    }
    rest = {part.end(), rest.count - part.count};
  }
  if (offloaded.empty()) return true;

  if (lease.captured) {
    return fail(EBUSY,
                "tensor {} does not fit on GPU {}, and a graph cannot page it in; capture only "
                "what fits the VRAM budget",
                offloaded.front(), device_->context().ordinal());
  }
  if (lease.only_resident) return fail(EAGAIN, "tensor {} is offloaded", offloaded.front());
  review_.temporaries_used = true;
  if (temporaries_.is_outgrown_by(bytes_of(lease.run))) return false;
  // Those that are there come first, or the others might take their places.
  std::ranges::sort(offloaded, {}, [&](size_t index) {
    return std::pair(temporaries_.find(index) == nullptr, index);
  });
  for (const size_t index : offloaded) {
    MEMX_ASSIGN(const Temporaries::Temporary* temporary, make_temporary(index, lease));
    if (temporary == nullptr) return false;
    addresses[index - lease.run.first] = temporary->address;
  }
  return true;
}

Status Feed::await(const Lease& lease) {
  for (size_t index = lease.run.first; index < lease.run.end(); ++index) {
    Fence& arrival = tensors_[index].arrival;
    if (!arrival) continue;
    // A graph cannot wait for an event from outside its capture.
    if (lease.captured) MEMX_TRY(arrival->synchronize());
    MEMX_ASSIGN(const bool arrived, arrival->reached());
    if (arrived) {
      arrival.reset();
    } else {
      MEMX_TRY(arrival->hold_back(lease.stream));
    }
  }
  for (const Temporaries::Temporary* temporary : lease.temporaries) {
    if (temporary->arrival) MEMX_TRY(temporary->arrival->hold_back(lease.stream));
  }
  return {};
}

Status Feed::check_bound(TensorRun run) const {
  if (run.first <= sources_.size() && run.count <= sources_.size() - run.first) return {};
  return fail(ERANGE, "there are no {} tensors from number {} on; {} are bound", run.count,
              run.first, sources_.size());
}

Status Feed::acquire_slices(TensorRun run, Slices slices, cu::Stream stream,
                            cu::Address* addresses) {
  MEMX_TRY(check_bound(run));
  std::ranges::sort(slices);
  slices.erase(std::unique(slices.begin(), slices.end()), slices.end());
  for (size_t index = run.first; index < run.end() && !slices.empty(); ++index) {
    if (const uint32_t count = sources_[index].slices; count > 1 && slices.back() >= count) {
      return fail(ERANGE, "tensor {} has no slice {}; it has {}", index, slices.back(), count);
    }
  }
  return acquire_lease({.run = run, .stream = stream, .slices = std::move(slices)}, addresses);
}

Status Feed::acquire_lease(const Lease& wanted, cu::Address* addresses) {
  const TensorRun run = wanted.run;
  MEMX_TRY(check_bound(run));
  if (run.count == 0) return {};
  return locked([&](Lock& lock) -> Status {
    landed_.wait(lock, [&] { return !in_flight_ || !run.contains(*in_flight_); });
    MEMX_ASSIGN(const bool capturing, device_->context().is_capturing(wanted.stream));
    // What is in flight has prepared the uploader, and would keep us waiting for it.
    if (!in_flight_) MEMX_TRY(uploader_->prepare());
    if (!capturing) MEMX_TRY(review_temporaries());
    for (const bool has_room : {false, true}) {
      if (has_room) {
        // The first try has let go of its pins, so that the ring can take their memory.
        prefetcher_.stop(lock);
        MEMX_TRY(uploader_->prepare());
        MEMX_TRY(temporaries_.make_room(bytes_of(run), !has_slices(run)));
      }
      Lease lease = wanted;
      lease.captured = capturing;
      const Undo undo{*this, lease};
      MEMX_ASSIGN(const bool taken, take(lease, addresses));
      MEMX_CHECK(taken || !has_room);
      if (!taken) continue;
      MEMX_TRY(await(lease));
      leases_.push_back(std::move(lease));
      break;
    }
    if (temporaries_.capacity() != 0) review_.acquired_bytes += bytes_of(run);
    learn_order(run);
    return {};
  });
}

Status Feed::release(TensorRun run, cu::Stream stream) {
  if (run.count == 0) return {};
  return locked([&](Lock&) -> Status {
    const auto lease = std::ranges::find_if(
        leases_, [&](const Lease& each) { return each.run == run && each.stream == stream; });
    if (lease == leases_.end()) {
      return fail(EINVAL, "the {} tensors from number {} on were not acquired on this stream",
                  run.count, run.first);
    }
    MEMX_ASSIGN(const bool capturing, device_->context().is_capturing(stream));
    if (capturing && !lease->temporaries.empty()) {
      return fail(EBUSY,
                  "tensor {} is in a temporary, which a graph must not use; release it after the "
                  "capture",
                  *lease->temporaries.front()->tensor);
    }
    if (capturing || lease->captured) {
      captured_.push_back(std::move(*lease));
      leases_.erase(lease);
      return {};
    }

    // Now, since the device has the caller's work to get on with; and before this lease's
    // temporaries are free, since a transfer into them would have to wait for that work.
    prefetch();

    if (!lease->temporaries.empty()) {
      MEMX_ASSIGN(const Fence use, fence_after(device_->context(), stream));
      for (; !lease->temporaries.empty(); lease->temporaries.pop_back()) {
        Temporaries::add_use(*lease->temporaries.back(), use);
        --lease->temporaries.back()->holds;
      }
    }
    MEMX_TRY(unpin(lease->pins, stream));
    leases_.erase(lease);
    return {};
  });
}

}  // namespace memx::gpu
