// Reading a region without making its pages resident. Space says what each call promises.
#pragma once

#include "uffd/page_lease.h"
#include "uffd/serve/supply.h"

namespace memx {

class Lessor {
 public:
  Lessor(PagerMutex& mutex, const Numa& numa, const Budget& budget, Pool& pool,
         PageRead::Means means, Deliveries& deliveries, Allotment& allotment, Reclaimer& reclaimer,
         Supply& supply)
      : mutex_(mutex),
        numa_(numa),
        budget_(budget),
        pool_(pool),
        means_(means),
        deliveries_(deliveries),
        allotment_(allotment),
        reclaimer_(reclaimer),
        supply_(supply) {}

  Result<PageLease> lease(Region& region, PageRange wanted, std::optional<PageRange> matrix)
      MEMX_UNLOCKED;
  Status read(Region& region, uint64_t offset, MutableBytes out, std::optional<PageRange> matrix)
      MEMX_UNLOCKED;
  void expect(Region& region, std::span<const PageRange> matrices) MEMX_UNLOCKED;
  /// The part of Space::wake() for weights that are multiplied.
  Status repack(Region& region, PageRange pages) MEMX_UNLOCKED;

 private:
  /// `call` is null unless a model's matrix is multiplied.
  Result<PageLease> prepare(Lock& lock, Region& region, PageRange wanted, const Supply::Call* call)
      MEMX_LOCKED;
  Status check_deliveries(const Region& region, const PageLease& lease) MEMX_UNLOCKED;

  PagerMutex& mutex_;
  const Numa& numa_;
  const Budget& budget_;
  Pool& pool_;
  const PageRead::Means means_;
  Deliveries& deliveries_;
  Allotment& allotment_;
  Reclaimer& reclaimer_;
  Supply& supply_;
};

}  // namespace memx
