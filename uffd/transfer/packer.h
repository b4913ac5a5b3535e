// Bringing a frame of a model from its file into the pool, without making it resident.
#pragma once

#include "uffd/memory/accounts.h"
#include "uffd/memory/need.h"
#include "uffd/policy/product_shares.h"
#include "uffd/transfer/page_read.h"
#include "uffd/transfer/sharer.h"

namespace memx {

/// Pages that are damaged, or that the pool refuses, stay only in the file.
class Packer {
 public:
  Packer(FrameTable& table, Budget& budget, Pool& pool, Accounts& accounts, PageRead::Means means,
         Sharer& sharer, const Numa& numa, const Clock& clock)
      : table_(table),
        budget_(budget),
        pool_(pool),
        accounts_(accounts),
        means_(means),
        sharer_(sharer),
        numa_(numa),
        clock_(clock) {}

  static Need need();
  /// Takes that memory, for which the caller has made room. The frame must be free. The pages are
  /// only in the file, and are stored in the form that Frame::dense() names.
  void start(Lock& lock, Frame& frame, PageMask pages, Node node, bool ahead) MEMX_LOCKED;

  size_t under_way() const MEMX_LOCKED { return under_way_; }
  /// As measured on the frames so far.
  Forms forms() const MEMX_LOCKED;

 private:
  class Job;

  /// Pages of one form.
  struct Tally {
    uint64_t pages = 0, bytes = 0;
  };

  FrameTable& table_;
  Budget& budget_;
  Pool& pool_;
  Accounts& accounts_;
  const PageRead::Means means_;
  Sharer& sharer_;
  const Numa& numa_;
  const Clock& clock_;
  size_t under_way_ MEMX_GUARDED = 0;
  Tally packed_ MEMX_GUARDED, dense_ MEMX_GUARDED;
  double dense_rate_ MEMX_GUARDED = 0;
};

}  // namespace memx
