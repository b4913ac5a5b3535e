#include "gpu/feed/uploader.h"

namespace memx::gpu {
namespace {

constexpr size_t kPiecesPerSlab = 8;

}  // namespace

Result<Fence> fence_after(const Context& context, cu::Stream stream) {
  MEMX_ASSIGN(Event event, Event::create(context));
  MEMX_TRY(event.record(stream));
  return std::make_shared<const Event>(std::move(event));
}

Result<std::unique_ptr<Uploader>> Uploader::create(Device& device,
                                                   std::span<const HostTensor> sources,
                                                   std::unique_ptr<decode::Launcher> kernel,
                                                   Sizes sizes) {
  const Context& context = device.context();
  MEMX_ASSIGN(Stream copies, Stream::create(context));
  MEMX_ASSIGN(Stream decodes, Stream::create(context));
  MEMX_ASSIGN(Event copied, Event::create(context));
  std::unique_ptr<Uploader> uploader(new Uploader(device, sources, std::move(kernel), sizes,
                                                  std::move(copies), std::move(decodes),
                                                  std::move(copied)));
  for (Turns* turns : {&uploader->host_slots_, &uploader->device_slots_}) {
    while (turns->free.size() < kSlots) {
      MEMX_ASSIGN(Event event, Event::create(context));
      turns->free.push_back(std::move(event));
    }
  }
  MEMX_TRY(uploader->prepare());
  return uploader;
}

Uploader::Uploader(Device& device, std::span<const HostTensor> sources,
                   std::unique_ptr<decode::Launcher> kernel, Sizes sizes, Stream copies,
                   Stream decodes, Event copied)
    : device_(device),
      sources_(sources),
      kernel_(std::move(kernel)),
      piece_bytes_(sizes.piece_bytes),
      slot_bytes_(round_up(decode::batch_bound(piece_bytes_ / kPageSize), 4 * kKiB)),
      packer_(sources),
      pool_(device, sizes.pool_bytes, kPiecesPerSlab * slot_bytes_),
      copies_(std::move(copies)),
      decodes_(std::move(decodes)),
      copied_(std::move(copied)) {}

Status Uploader::prepare() {
  if (!host_staging_) {
    MEMX_ASSIGN(host_staging_, device_.allocate_pinned(kSlots * slot_bytes_));
  }
  if (kernel_ && !device_staging_) {
    MEMX_ASSIGN(device_staging_, device_.vram().allocate(kSlots * slot_bytes_));
  }
  return {};
}

size_t Uploader::piece_size(PinnedPool::Key piece) const {
  return std::min<uint64_t>(piece_bytes_, sources_[piece.first].size - piece.second);
}

Result<Packed> Uploader::pack(PinnedPool::Key piece, size_t slot, bool for_pool) {
  Packer::Form form = Packer::Form::kPlain;
  if (kernel_) form = for_pool ? Packer::Form::kSmallest : Packer::Form::kAsStored;
  MEMX_TRY(host_slots_.free[slot].synchronize());
  MEMX_ASSIGN(const Packed packed,
              packer_.pack(piece.first, piece.second, piece_size(piece), form,
                           host_staging_->bytes().subspan(slot * slot_bytes_, slot_bytes_)));
  if (for_pool) MEMX_TRY(pool_.add(piece, packed));
  return packed;
}

Status Uploader::send(Packed packed, cu::Address to, size_t size) {
  const size_t slot = packed.encoded ? device_slots_.take() : 0;
  const cu::Address landing = packed.encoded ? device_staging_->address() + slot * slot_bytes_ : to;
  if (packed.encoded) MEMX_TRY(wait_for(device_slots_.free[slot]));
  MEMX_TRY(device_.context().call(driver().memcpy_htod_async, landing, packed.bytes.data(),
                                  packed.bytes.size(), copies_.get()));
  MEMX_TRY(copied_.record(copies_.get()));
  MEMX_TRY(copied_.hold_back(decodes_.get()));
  if (packed.encoded) {
    MEMX_TRY(kernel_->launch(landing, packed.bytes.size(), to, size, decodes_.get()));
    MEMX_TRY(device_slots_.free[slot].record(decodes_.get()));
  }
  counters_.sent_bytes += packed.bytes.size();
  counters_.delivered_bytes += size;
  return {};
}

Status Uploader::upload_piece(PinnedPool::Key piece, cu::Address to, Reuse reuse) {
  if (const Packed* pooled = pool_.find(piece)) return send(*pooled, to, piece_size(piece));
  const size_t slot = host_slots_.take();
  MEMX_ASSIGN(const Packed packed, pack(piece, slot, reuse == Reuse::kOften && !pool_.full()));
  MEMX_TRY(send(packed, to, piece_size(piece)));
  counters_.packed_bytes += packed.bytes.size();
  return host_slots_.free[slot].record(copies_.get());
}

Result<Fence> Uploader::upload(size_t tensor, cu::Address to, Reuse reuse) {
  // Work that no event covers must not outlast the buffers, pages and pins that it relies on.
  const auto settle_unless_released = [](Uploader* self) { self->settle(); };
  std::unique_ptr<Uploader, decltype(settle_unless_released)> unfenced(this);
  for (uint64_t offset = 0; offset < sources_[tensor].size; offset += piece_bytes_) {
    MEMX_TRY(upload_piece({tensor, offset}, to + offset, reuse));
  }
  MEMX_ASSIGN(Fence arrival, fence_after(device_.context(), stream()));
  std::ignore = unfenced.release();
  return arrival;
}

Status Uploader::keep(size_t tensor) {
  for (uint64_t at = 0; at < sources_[tensor].size && !pool_.full(); at += piece_bytes_) {
    if (pool_.find({tensor, at}) != nullptr) continue;
    MEMX_TRY(prepare());
    MEMX_TRY(pack({tensor, at}, host_slots_.take(), true).status());
  }
  return {};
}

Status Uploader::trim(bool with_pool) {
  MEMX_TRY(copies_.synchronize());
  MEMX_TRY(decodes_.synchronize());
  host_staging_.reset();
  device_staging_.reset();
  if (with_pool) pool_.clear();
  return {};
}

void Uploader::settle() {
  for (const Stream* stream : {&copies_, &decodes_}) {
    if (!stream->synchronize().ok()) warn_if_failed(stream->synchronize());
  }
}

}  // namespace memx::gpu
