#include "gpu/transfers.h"

#include <array>
#include <cstring>

namespace memx::gpu {
namespace {

/// Whether the driver knows all of the range as page-locked, whoever locked it. Reads none of it.
Result<bool> is_pinned(Bytes host) {
  const auto address = reinterpret_cast<cu::Address>(host.data());
  if (address == 0) return fail(EINVAL, "the host address is null");
  // Unlike its singular twin, this call succeeds for memory that the driver does not know.
  unsigned type = 0;
  cu::Address start = 0;
  size_t size = 0;
  std::array attributes{cu::kPointerMemoryType, cu::kPointerRangeStart, cu::kPointerRangeSize};
  std::array<void*, 3> values{&type, &start, &size};
  MEMX_TRY(driver().pointer_get_attributes(3, attributes.data(), values.data(), address));
  if (type == cu::kDeviceMemory) {
    return fail(EINVAL, "{:#x} is device memory, where host memory is expected", address);
  }
  return type == cu::kHostMemory && host.size() <= left_after(size, address - start);
}

}  // namespace

Transfers::Transfers(const Context& context, const HostBudget& budget, const Vram& vram)
    : context_(context), budget_(budget), vram_(vram), staging_(context, budget) {}

Transfers::~Transfers() {
  // Nobody else can try again.
  if (!release_captured().ok()) warn_if_failed(release_captured());
}

Status Transfers::upload(cu::Address to, Bytes from, cu::Stream stream) {
  if (from.empty()) return {};
  MEMX_TRY(vram_.check_usable(to, from.size()));
  MEMX_ASSIGN(const auto entered, context_.enter());
  MEMX_ASSIGN(const bool pinned, is_pinned(from));
  if (pinned) return driver().memcpy_htod_async(to, from.data(), from.size(), stream);
  MEMX_ASSIGN(const bool capturing, context_.is_capturing(stream));
  return capturing ? upload_captured(to, from, stream) : staging_.upload(to, from, stream);
}

// A slot of a ring would hold other bytes by the time of a replay.
Status Transfers::upload_captured(cu::Address to, Bytes from, cu::Stream stream) {
  MEMX_ASSIGN(PinnedBuffer copy, PinnedBuffer::allocate(context_, budget_, from.size()));
  std::memcpy(copy.data(), from.data(), from.size());
  const std::lock_guard lock(captured_mutex_);
  captured_.push_back(std::move(copy));
  Status status = driver().memcpy_htod_async(to, captured_.back().data(), from.size(), stream);
  if (!status.ok()) captured_.pop_back();
  return status;
}

Status Transfers::download(MutableBytes to, cu::Address from, cu::Stream stream) {
  if (to.empty()) return {};
  MEMX_TRY(vram_.check_usable(from, to.size()));
  MEMX_ASSIGN(const auto entered, context_.enter());
  MEMX_ASSIGN(const bool pinned, is_pinned(to));
  if (pinned) return driver().memcpy_dtoh_async(to.data(), from, to.size(), stream);
  MEMX_ASSIGN(const bool capturing, context_.is_capturing(stream));
  if (capturing) {
    return fail(EBUSY, "the stream is capturing a graph, which can copy only to pinned memory");
  }
  return staging_.download(to, from, stream);
}

Status Transfers::copy(cu::Address to, cu::Address from, size_t size, cu::Stream stream) {
  if (size == 0) return {};
  MEMX_TRY(vram_.check_usable(to, size));
  MEMX_TRY(vram_.check_usable(from, size));
  if (to < from + size && from < to + size) {
    return fail(EINVAL, "cannot copy {} bytes from {:#x} to {:#x}: they overlap", size, from, to);
  }
  return context_.call(driver().memcpy_dtod_async, to, from, size, stream);
}

Status Transfers::release_captured() {
  MEMX_TRY(check_not_forked());
  const std::lock_guard lock(captured_mutex_);
  if (captured_.empty()) return {};
  MEMX_TRY(context_.synchronize());
  captured_.clear();
  return {};
}

}  // namespace memx::gpu
