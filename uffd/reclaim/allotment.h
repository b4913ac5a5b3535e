// Divides the budget by what has been measured, and sets the limits that follow from that.
#pragma once

#include "uffd/memory/governor.h"
#include "uffd/memory/residency.h"
#include "uffd/policy/starvation.h"
#include "uffd/transfer/decoder_pace.h"
#include "uffd/transfer/packer.h"

namespace memx {

class Allotment {
 public:
  Allotment(const Budget& budget, Governor& governor, const FrameTable& table,
            const Readers& readers, const Accounts& accounts, Residency& residency, Disk& disk,
            const RateMeter& decode_meter, const Packer& packer, DecoderPace& pace,
            const Clock& clock)
      : budget_(budget),
        governor_(governor),
        table_(table),
        readers_(readers),
        accounts_(accounts),
        residency_(residency),
        disk_(disk),
        decode_meter_(decode_meter),
        packer_(packer),
        pace_(pace),
        clock_(clock) {}

  const Shares& divide() MEMX_LOCKED { return divide(clock_.now()); }
  const Shares& divide(Time now) MEMX_LOCKED;
  /// For each fault or load: divides again only now and then. The shares may be a few frames out of
  /// date, which the budget's limit does not depend on.
  const Shares& refresh(Time now) MEMX_LOCKED;
  const Shares& refresh() MEMX_LOCKED { return refresh(clock_.now()); }
  /// That many frames of models could be read ahead.
  void want_ahead(size_t frames) MEMX_LOCKED;
  /// As of the latest division.
  const Shares& shares() const MEMX_LOCKED { return residency_.shares(); }

  // These are thread-safe.

  /// Kept free, since decoding or storing a frame takes memory before it frees any.
  uint64_t reserve() const { return reserve_under(budget_.limit()); }
  /// What may be held under `limit`, so that there is still room to work.
  uint64_t most_held(uint64_t limit) const;

 private:
  uint64_t reserve_under(uint64_t limit) const { return pace_.most_decoders(limit) * kFrameSize; }

  const Budget& budget_;
  Governor& governor_;
  const FrameTable& table_;
  const Readers& readers_;
  const Accounts& accounts_;
  Residency& residency_;
  Disk& disk_;
  const RateMeter& decode_meter_;
  const Packer& packer_;
  DecoderPace& pace_;
  const Clock& clock_;
  Starvation starvation_ MEMX_GUARDED;
  /// The latest division stands until then, for that many calls, and for that many readers.
  Time good_until_ MEMX_GUARDED;
  size_t good_for_calls_ MEMX_GUARDED = 0;
  size_t good_for_readers_ MEMX_GUARDED = 0;
};

}  // namespace memx
