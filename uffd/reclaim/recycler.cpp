#include "uffd/reclaim/recycler.h"

namespace memx {

size_t Recycler::evict(Lock& lock, Frame& frame, const Eviction& order) {
  if (order.pages.none()) return 0;
  const size_t encoded = evictor_.evict(lock, frame, order);
  limit_spares(lock);
  return encoded;
}

void Recycler::expel(Lock& lock, Frame& frame, const Eviction& order) {
  residency_.unkeep(frame);
  evict(lock, frame, order);
}

void Recycler::drop_copies(Frame& frame) {
  residency_.policy().forget(frame);
  accounts_.drop_blobs(frame, frame.cached());
  accounts_.refile(frame);
}

bool Recycler::return_chunks(Lock& lock) {
  if (!sharer_.has_chunks_to_return()) return false;
  const Unlocked unlocked(lock);
  sharer_.return_chunks();
  return true;
}

void Recycler::limit_spares(Lock& lock) {
  const size_t enough = allotment_.reserve() / kFrameSize + 2 * node_count_;
  if (slots_.spare_count() <= enough) return;
  const Unlocked unlocked(lock);
  slots_.trim(enough);
}

}  // namespace memx
