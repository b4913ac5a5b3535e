// Making a decoder takes longer than decoding ten pages, so one is kept between calls.
#pragma once

#include <array>
#include <atomic>

#include "core/codec/codec.h"

namespace memx::runtime {

/// Each object is for one thread, and any number may exist at once.
class BorrowedDecoder {
 public:
  BorrowedDecoder() : kit_(spare().exchange(nullptr)) {
    if (kit_ == nullptr) kit_ = std::make_unique<Kit>();
  }
  BorrowedDecoder(const BorrowedDecoder&) = delete;
  ~BorrowedDecoder() { kit_.reset(spare().exchange(kit_.release())); }

  Status decode(EncodedPage page, PageOut out) { return kit_->decoder.decode(page, out); }
  /// Room for a page that is wanted only in part.
  PageOut scratch() { return kit_->scratch; }
  /// For PageLease::page(), which may show the page to decode in it.
  PageOut lease_scratch() { return kit_->lease_scratch; }

 private:
  struct Kit {
    Decoder decoder;
    alignas(64) std::array<std::byte, kPageSize> scratch;
    alignas(64) std::array<std::byte, kPageSize> lease_scratch;
  };

  static std::atomic<Kit*>& spare() {
    static std::atomic<Kit*> kit;
    return kit;
  }

  std::unique_ptr<Kit> kit_;
};

}  // namespace memx::runtime
