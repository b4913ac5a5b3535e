#include "gpu/feed/pinned_pool.h"

#include <algorithm>
#include <cstring>

namespace memx::gpu {
namespace {

/// Copies from unaligned addresses take more transactions on the bus.
constexpr size_t kPieceAlignment = 256;

}  // namespace

const Packed* PinnedPool::find(Piece piece) const {
  const auto found = pieces_.find(piece);
  return found == pieces_.end() ? nullptr : &found->second;
}

Status PinnedPool::add(Piece piece, Packed packed) {
  const size_t size = round_up(packed.bytes.size(), kPieceAlignment);
  auto slab = std::ranges::find_if(
      slabs_, [&](const Slab& each) { return size <= each.buffer.size() - each.used; });
  if (slab == slabs_.end()) {
    const size_t slab_size = std::min<uint64_t>(slab_bytes_, limit_ - pinned_);
    full_ = slab_size < size;
    if (full_) return {};
    Result<PinnedBuffer> buffer = device_.allocate_pinned(slab_size);
    full_ = buffer.status().code() == ENOMEM;
    if (!buffer.ok()) return full_ ? Status() : buffer.status();
    slab = slabs_.insert(slab, {*std::move(buffer)});
    pinned_ += slab_size;
  }
  std::byte* place = slab->buffer.data() + slab->used;
  std::memcpy(place, packed.bytes.data(), packed.bytes.size());
  slab->used += size;
  pieces_[piece] = {{place, packed.bytes.size()}, packed.encoded};
  return {};
}

void PinnedPool::clear() {
  pieces_.clear();
  slabs_.clear();
  pinned_ = 0;
  full_ = limit_ == 0;
}

}  // namespace memx::gpu
