#include "uffd/policy/product_shares.h"

#include <algorithm>
#include <cmath>

namespace memx {
namespace {

// A frame, and the blocks that aligning its reads adds.
constexpr uint64_t kBufferBytes = kFrameSize + kFrameSize / 28;

uint64_t claim_of(const Demands& others) {
  return std::min(others.models_claim, others.available / 4 * 3);
}

// A miss through a pointer costs more than one in a product, so pointers come first, up to half.
uint64_t room_for(uint64_t wanted, const Demands& others) {
  // A read of a row, a small tensor or a heap page must not push anything out.
  constexpr uint64_t kForOtherLoads = kFrameSize;
  const uint64_t owned = std::min(others.owned, others.available - claim_of(others));
  const uint64_t room = left_after(others.available, owned + kForOtherLoads);
  const uint64_t pointers = others.models > 0 ? others.models + 2 * kFrameSize : 0;
  return std::max(left_after(room, pointers), std::min(wanted, room / 2));
}

bool disk_is_slow(const ProductDemands& products, double disk_rate) {
  const Forms& forms = products.forms;
  if (disk_rate <= 0 || forms.dense_size == 0) return false;
  const double frames_saved = static_cast<double>(left_after(forms.packed_size, forms.dense_size)) /
                              static_cast<double>(forms.dense_size);
  const double decode_rate = forms.dense_rate * static_cast<double>(products.cores);
  // Part of a read is hidden behind other work, and none of a decode is.
  return disk_rate < frames_saved * decode_rate * (products.disk_was_slow ? 0.8 : 0.5);
}

// Each buffer takes a frame's place, which is one more to be read on every pass.
size_t buffers_for(uint64_t missing, uint64_t room, size_t depth, size_t lanes) {
  constexpr uint64_t kFewest = 4;
  const uint64_t affordable = std::max(missing / 8 / kFrameSize, kFewest);
  const uint64_t useful = std::max<uint64_t>(std::min<uint64_t>(affordable, depth), 2 * lanes);
  return std::max<size_t>(std::min(useful, room / 2 / kBufferBytes), 1);
}

}  // namespace

ProductShares share_out_for_products(const ProductDemands& products, const Demands& others) {
  const uint64_t packed_size = std::max<uint64_t>(products.forms.packed_size, 1);
  const uint64_t dense_size = std::clamp<uint64_t>(products.forms.dense_size, 1, packed_size);
  const uint64_t wanted = products.frames * packed_size;
  const size_t depth = std::min(others.depth, products.foreseeable);
  const uint64_t room = room_for(wanted + kBufferBytes, others);
  // The last frame to be packed needs a buffer too.
  const uint64_t for_pool = left_after(room, kBufferBytes);
  ProductShares shares{.bytes = std::min(wanted + kBufferBytes, room),
                       .places = for_pool / packed_size,
                       .buffers = std::clamp<size_t>(room / 4 / kFrameSize, 1, depth),
                       .disk_is_slow = disk_is_slow(products, others.disk_rate)};
  // While everything fits, reads use the memory that is still free.
  if (wanted <= for_pool) return shares;

  const auto frames = static_cast<double>(products.frames);
  const uint64_t size = shares.disk_is_slow ? dense_size : packed_size;
  if (const uint64_t missing = left_after(products.frames * size, for_pool); missing > 0) {
    shares.buffers = buffers_for(missing, room, depth, products.lanes);
    shares.places = left_after(room, shares.buffers * kBufferBytes) / size;
    shares.placed = static_cast<double>(shares.places) / frames;
    shares.dense = shares.disk_is_slow ? 1 : 0;
    return shares;
  }
  // A few more than it takes, since ranks are only about even.
  const double dense_frames =
      static_cast<double>(wanted - for_pool) / static_cast<double>(packed_size - dense_size) + 4;
  shares.places = products.frames;
  shares.dense = std::min(dense_frames / frames, 1.0);
  return shares;
}

Shares divide_rest(Demands others, const ProductShares& products) {
  const uint64_t claimed = std::min(claim_of(others), products.bytes);
  others.available -= products.bytes;
  others.models_claim -= claimed;
  Shares shares = divide_budget(others);
  // As any model does, products give way to owned memory, but for what they have won by missing.
  shares.owned_limit += products.bytes - claimed;
  return shares;
}

}  // namespace memx
