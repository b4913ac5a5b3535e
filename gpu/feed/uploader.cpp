#include "gpu/feed/uploader.h"

#include <algorithm>
#include <future>

#include "core/sys/thread.h"

namespace memx::gpu {
namespace {

constexpr size_t kPiecesPerSlab = 8;
constexpr size_t kMostHostSlots = 8;

/// A smaller piece takes less time than starting a thread is worth.
bool packs_in_threads(uint64_t tensor_bytes, size_t piece_bytes) {
  return piece_bytes >= kMiB && tensor_bytes > piece_bytes;
}

}  // namespace

/// A piece on its way into a host slot. Destruction waits for its thread.
struct Uploader::Packing {
  using Task = std::packaged_task<Result<Packed>()>;

  Packing(PinnedPool::Key wanted, size_t taken, Task work)
      : piece(std::move(wanted)), slot(taken), task(std::move(work)) {}
  Packing(const Packing&) = delete;
  ~Packing() {
    if (thread.joinable()) thread.join();
  }

  /// If there is no thread to be had, finish() does the work.
  void hand_to_thread() {
    Result<std::thread> started = sys::start_thread("memx-pack", std::ref(task));
    if (started.ok()) thread = *std::move(started);
  }

  Result<Packed> finish() {
    if (!thread.joinable()) task();
    return result.get();
  }

  const PinnedPool::Key piece;
  const size_t slot;
  Task task;
  std::future<Result<Packed>> result = task.get_future();
  std::thread thread;
};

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
  size_t host_slots = kSlots;
  if (std::ranges::any_of(sources, [&](const HostTensor& source) {
        return packs_in_threads(source.size, sizes.piece_bytes);
      })) {
    host_slots = std::clamp(sizes.staging_bytes / uploader->slot_bytes_, kSlots, kMostHostSlots);
  }
  for (const auto& [turns, count] :
       {std::pair(&uploader->host_slots_, host_slots), {&uploader->device_slots_, kSlots}}) {
    while (turns->free.size() < count) {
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
    MEMX_ASSIGN(host_staging_, device_.allocate_pinned(host_slots_.free.size() * slot_bytes_));
  }
  if (kernel_ && !device_staging_) {
    MEMX_ASSIGN(device_staging_, device_.vram().allocate(kSlots * slot_bytes_));
  }
  return {};
}

size_t Uploader::piece_size(PinnedPool::Key piece) const {
  return std::min<uint64_t>(piece_bytes_, sources_[piece.first].size - piece.second);
}

Status Uploader::start_packing(std::deque<Packing>& line, PinnedPool::Key piece, bool for_pool) {
  MEMX_TRY(prepare());
  const size_t slot = host_slots_.take();
  MEMX_TRY(host_slots_.free[slot].synchronize());
  Packer::Form form = Packer::Form::kPlain;
  if (kernel_) form = for_pool ? Packer::Form::kSmallest : Packer::Form::kAsStored;
  const MutableBytes room = host_staging_->bytes().subspan(slot * slot_bytes_, slot_bytes_);
  Packing::Task task([this, piece, form, room] {
    return packer_.pack(piece.first, piece.second, piece_size(piece), form, room);
  });
  line.emplace_back(piece, slot, std::move(task));
  return {};
}

Status Uploader::pack_rest(size_t tensor, std::optional<cu::Address> to, Reuse reuse) {
  const uint64_t size = sources_[tensor].size;
  const bool threaded = packs_in_threads(size, piece_bytes_);
  // One slot is left to the copy that is under way.
  const size_t at_once = threaded ? host_slots_.free.size() - 1 : 1;
  const auto for_pool = [&] { return reuse == Reuse::kOften && !pool_.full(); };
  std::deque<Packing> line;
  for (uint64_t next = 0;; line.pop_front()) {
    for (; next < size && line.size() < at_once && (to || for_pool()); next += piece_bytes_) {
      if (pool_.find({tensor, next}) != nullptr) continue;
      MEMX_TRY(start_packing(line, {tensor, next}, for_pool()));
      if (threaded) line.back().hand_to_thread();
    }
    if (line.empty()) return {};
    Packing& first = line.front();
    MEMX_ASSIGN(const Packed packed, first.finish());
    if (for_pool()) MEMX_TRY(pool_.add(first.piece, packed));
    if (!to) continue;
    MEMX_TRY(send(packed, *to + first.piece.second, piece_size(first.piece)));
    counters_.packed_bytes += packed.bytes.size();
    MEMX_TRY(host_slots_.free[first.slot].record(copies_.get()));
  }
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

Result<Fence> Uploader::upload(size_t tensor, cu::Address to, Reuse reuse) {
  // Work that no event covers must not outlast the buffers, pages and pins that it relies on.
  const auto settle_unless_released = [](Uploader* self) { self->settle(); };
  std::unique_ptr<Uploader, decltype(settle_unless_released)> unfenced(this);
  for (uint64_t offset = 0; offset < sources_[tensor].size; offset += piece_bytes_) {
    const Packed* pooled = pool_.find({tensor, offset});
    if (pooled != nullptr) MEMX_TRY(send(*pooled, to + offset, piece_size({tensor, offset})));
  }
  MEMX_TRY(pack_rest(tensor, to, reuse));
  MEMX_ASSIGN(Fence arrival, fence_after(device_.context(), stream()));
  std::ignore = unfenced.release();
  return arrival;
}

Status Uploader::keep(size_t tensor) { return pack_rest(tensor, std::nullopt, Reuse::kOften); }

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
