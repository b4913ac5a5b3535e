// Frees what the pager has chosen to give up, and keeps of that memory what loads can use again.
#pragma once

#include "uffd/memory/read_buffers.h"
#include "uffd/reclaim/allotment.h"
#include "uffd/transfer/eviction.h"

namespace memx {

class Recycler {
 public:
  Recycler(FrameSlots& slots, ReadBuffers& buffers, Accounts& accounts, Residency& residency,
           Evictor& evictor, Sharer& sharer, const Allotment& allotment, size_t node_count)
      : slots_(slots),
        buffers_(buffers),
        accounts_(accounts),
        residency_(residency),
        evictor_(evictor),
        sharer_(sharer),
        allotment_(allotment),
        node_count_(node_count) {}

  /// Evictor::evict(), and then limit_spares().
  size_t evict(Lock& lock, Frame& frame, const Eviction& order) MEMX_LOCKED;
  /// The same for a frame that also loses its place among the kept.
  void expel(Lock& lock, Frame& frame, const Eviction& order) MEMX_LOCKED;
  /// The frame loses its place, kept or pooled, and the pool its copies of the file's pages.
  void drop_copies(Frame& frame) MEMX_LOCKED;

  /// Frees the spare frames that no load is likely to want.
  void limit_spares(Lock& lock) MEMX_LOCKED;
  /// Frees all spare frames and idle buffers. Returns their size.
  uint64_t free_spares() MEMX_UNLOCKED { return slots_.trim(0) + buffers_.trim() + sharer_.trim(); }
  /// Lets go of the shared chunks that the pool has dropped. False if there are none.
  bool return_chunks(Lock& lock) MEMX_LOCKED;
  /// Frees what dead processes have left in the commons.
  void tidy_commons() MEMX_UNLOCKED { sharer_.tidy(); }

 private:
  FrameSlots& slots_;
  ReadBuffers& buffers_;
  Accounts& accounts_;
  Residency& residency_;
  Evictor& evictor_;
  Sharer& sharer_;
  const Allotment& allotment_;
  const size_t node_count_;
};

}  // namespace memx
