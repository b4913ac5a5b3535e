#include "gpu/feed/uploader.h"

#include <algorithm>
#include <future>

#include "core/sys/thread.h"

namespace memx::gpu {
namespace {

constexpr size_t kPiecesPerSlab = 8;
constexpr size_t kMostHostSlots = 8;

/// A smaller piece takes less time than starting a thread is worth.
constexpr size_t kLeastForThread = kMiB;

}  // namespace

/// A piece on its way into a host slot. Destruction waits for its thread.
struct Uploader::Packing {
  using Task = std::packaged_task<Result<Packed>()>;

  Packing(Piece wanted, size_t taken, Task work)
      : piece(wanted), slot(taken), task(std::move(work)) {}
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

  const Piece piece;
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
  // A piece that waited behind the caller's products would keep its slot, and stall the bus.
  MEMX_ASSIGN(Stream decodes, Stream::create(context, Stream::Priority::kHighest));
  MEMX_ASSIGN(Event copied, Event::create(context));
  std::unique_ptr<Uploader> uploader(new Uploader(device, sources, std::move(kernel), sizes,
                                                  std::move(copies), std::move(decodes),
                                                  std::move(copied)));
  size_t host_slots = kSlots;
  const auto has_pieces = [&](const HostTensor& source) { return source.size > sizes.piece_bytes; };
  if (sizes.piece_bytes >= kLeastForThread && std::ranges::any_of(sources, has_pieces)) {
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
  const std::lock_guard lock(mutex_);
  return allocate_staging();
}

Status Uploader::allocate_staging() {
  if (!host_staging_) {
    MEMX_ASSIGN(host_staging_, device_.allocate_pinned(host_slots_.free.size() * slot_bytes_));
  }
  if (kernel_ && !device_staging_) {
    MEMX_ASSIGN(device_staging_, device_.vram().allocate(kSlots * slot_bytes_));
  }
  return {};
}

std::vector<Piece> Uploader::pieces_of(size_t tensor, const Slices& slices) const {
  const HostTensor& source = sources_[tensor];
  const uint64_t slice_bytes = source.size / source.slices;
  std::vector<Piece> pieces;
  for (const uint64_t slice : slices) {
    const uint64_t end = std::min(round_up((slice + 1) * slice_bytes, kPageSize), source.size);
    for (uint64_t at = round_down(slice * slice_bytes, kPageSize); at < end; at += piece_bytes_) {
      pieces.push_back({tensor, at, std::min<uint64_t>(piece_bytes_, end - at)});
    }
  }
  return pieces;
}

Status Uploader::start_packing(std::deque<Packing>& line, Piece piece, bool for_pool) {
  MEMX_TRY(allocate_staging());
  const size_t slot = host_slots_.take();
  MEMX_TRY(host_slots_.free[slot].synchronize());
  Packer::Form form = Packer::Form::kPlain;
  if (kernel_) form = for_pool ? Packer::Form::kSmallest : Packer::Form::kAsStored;
  const MutableBytes room = host_staging_->bytes().subspan(slot * slot_bytes_, slot_bytes_);
  Packing::Task task([this, piece, form, room] {
    return packer_.pack(piece.tensor, piece.offset, piece.size, form, room);
  });
  line.emplace_back(piece, slot, std::move(task));
  return {};
}

Status Uploader::pack_rest(std::vector<Piece> pieces, std::optional<cu::Address> to, Reuse reuse) {
  std::erase_if(pieces, [&](Piece piece) { return pool_.find(piece) != nullptr; });
  const bool threaded = pieces.size() > 1 && pieces.front().size >= kLeastForThread;
  // One slot is left to the copy that is under way.
  const size_t at_once = threaded ? host_slots_.free.size() - 1 : 1;
  const auto for_pool = [&] { return reuse == Reuse::kOften && !pool_.full(); };
  std::deque<Packing> line;
  for (auto next = pieces.begin();; line.pop_front()) {
    for (; next != pieces.end() && line.size() < at_once && (to || for_pool()); ++next) {
      MEMX_TRY(start_packing(line, *next, for_pool()));
      if (threaded) line.back().hand_to_thread();
    }
    if (line.empty()) return {};
    Packing& first = line.front();
    MEMX_ASSIGN(const Packed packed, first.finish());
    if (for_pool()) MEMX_TRY(pool_.add(first.piece, packed));
    if (!to) continue;
    MEMX_TRY(send(packed, *to + first.piece.offset, first.piece.size));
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

Result<Fence> Uploader::upload(size_t tensor, const Slices& slices, cu::Address to, Reuse reuse) {
  const std::lock_guard lock(mutex_);
  // Work that no event covers must not outlast the buffers, pages and pins that it relies on.
  const auto settle_unless_released = [](Uploader* self) { self->settle(); };
  std::unique_ptr<Uploader, decltype(settle_unless_released)> unfenced(this);
  std::vector<Piece> pieces = pieces_of(tensor, slices);
  for (const Piece piece : pieces) {
    const Packed* pooled = pool_.find(piece);
    if (pooled != nullptr) MEMX_TRY(send(*pooled, to + piece.offset, piece.size));
  }
  MEMX_TRY(pack_rest(std::move(pieces), to, reuse));
  MEMX_ASSIGN(Fence arrival, fence_after(device_.context(), stream()));
  std::ignore = unfenced.release();
  return arrival;
}

bool Uploader::is_pooled(size_t tensor) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(pieces_of(tensor, sources_[tensor].all_slices()),
                             [&](Piece piece) { return pool_.find(piece) != nullptr; });
}

Status Uploader::keep(size_t tensor) {
  const std::lock_guard lock(mutex_);
  return pack_rest(pieces_of(tensor, sources_[tensor].all_slices()), std::nullopt, Reuse::kOften);
}

Uploader::Counters Uploader::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

uint64_t Uploader::pool_bytes() const {
  const std::lock_guard lock(mutex_);
  return pool_.pinned_bytes();
}

Status Uploader::trim(bool with_pool) {
  const std::lock_guard lock(mutex_);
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
