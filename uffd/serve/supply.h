// Having a model's matrices in the pool, or in buffers, by the time that they are multiplied.
#pragma once

#include "uffd/reclaim/reclaimer.h"
#include "uffd/transfer/deliveries.h"
#include "uffd/transfer/packer.h"

namespace memx {

/// A frame that has a place in the pool is packed as it is first read. Of any other, the pages that
/// are needed are delivered each time. Both happen in advance, in the order of the calls.
class Supply {
 public:
  /// One thread's wish for a lease.
  struct Call {
    Region& region;
    PageRange matrix;
    /// Inside the matrix.
    PageRange wanted;
    Node node;
  };

  Supply(FrameTable& table, Residency& residency, FrameMoves& moves, Allotment& allotment,
         Reclaimer& reclaimer, Packer& packer, Deliveries& deliveries, PagerCounters& counters)
      : table_(table),
        residency_(residency),
        moves_(moves),
        allotment_(allotment),
        reclaimer_(reclaimer),
        packer_(packer),
        deliveries_(deliveries),
        counters_(counters) {}

  /// Learns from the call, which this thread makes.
  void note(const Call& call) MEMX_LOCKED;
  /// This thread has chosen these matrices, and reads them next. Starts the reads.
  void expect(Lock& lock, Region& region, std::span<const PageRange> matrices, Node node)
      MEMX_LOCKED;
  /// Returns once the first frame that is wanted is mapped or missing, with no claim. If some of
  /// the wanted pages there are only in the file, the result has arrived with the first of those;
  /// otherwise it is null.
  Result<Deliveries::Shared> await(Lock& lock, const Call& call) MEMX_LOCKED;
  /// Deliveries that are in a lease cannot be used again, so it must leave most to the disk.
  size_t most_in_a_lease() const MEMX_LOCKED { return 1 + residency_.product_shares().buffers / 5; }
  /// A lease shows these pages, some from those deliveries. Reads further ahead if that is due.
  void leased(Lock& lock, const Call& call, PageRange pages,
              std::span<const Deliveries::Shared> shown) MEMX_LOCKED;
  /// Packs the frames that products last used, as far as they have places and there is room to
  /// spare, and waits for that. A model with choices is left until its matrices are used. Returns a
  /// page of each frame that it read and could not store.
  std::vector<uint64_t> repack(Lock& lock, Region& region, PageRange pages, Node node) MEMX_LOCKED;

 private:
  /// Pages of one frame that will be needed.
  struct Piece {
    Frame* frame;
    PageMask pages;
    /// It merely follows in the file, so it is read only if it can stay.
    bool is_guess = false;
    bool is_favourite = false;
  };

  void begin_product(Region& region, uint64_t page) MEMX_LOCKED;
  /// The first pieces from `page` on that are only in the file, and may be on their way.
  std::vector<Piece> foresee(const Call& call, uint64_t page, size_t most) MEMX_LOCKED;
  void read_ahead(Lock& lock, const Call& call, uint64_t page) MEMX_LOCKED;
  /// Starts the piece unless it is on its way. Says kNone if there is no buffer or room for it.
  Room bring_ahead(Lock& lock, Piece piece, Node node) MEMX_LOCKED;
  /// Drops stale deliveries until one more read may start. False if that takes too many.
  bool free_a_buffer() MEMX_LOCKED;

  FrameTable& table_;
  Residency& residency_;
  FrameMoves& moves_;
  Allotment& allotment_;
  Reclaimer& reclaimer_;
  Packer& packer_;
  Deliveries& deliveries_;
  PagerCounters& counters_;
  /// Since the buffers were last freed.
  bool has_packed_ MEMX_GUARDED = false;
  /// The clock of Delivery::wanted_at.
  uint64_t plans_ MEMX_GUARDED = 0;
};

}  // namespace memx
