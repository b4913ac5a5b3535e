#include "lib/runtime/pool_gauges.h"

#include <algorithm>

#include "uffd/pager.h"

namespace memx::runtime {
namespace {

PoolGauges::Reading read_pager(const Pager& pager) {
  const PagerStats now = pager.stats();
  return {.capacity = now.budget_bytes,
          .cursor = now.pool.owned_bytes + now.pool.hole_bytes,
          .used = now.pool.owned_bytes,
          .hole_bytes = now.pool.hole_bytes,
          .hole_count = now.pool.hole_count,
          .largest_hole_bytes = now.pool.largest_hole_bytes,
          .released_copies = now.pool.released_copies,
          .released_bytes = now.pool.released_bytes};
}

}  // namespace

PoolGauges::PoolGauges(const Pager& pager) : pager_(pager), at_start_(read_pager(pager)) {}

uint64_t PoolGauges::cursor(const Reading& real) const {
  const auto raised = static_cast<uint64_t>(
      (static_cast<__uint128_t>(raised_cursor_) * capacity_ + raised_capacity_ - 1) /
      raised_capacity_);
  return std::min(capacity_, std::max(raised, real.cursor));
}

PoolGauges::Reading PoolGauges::read() {
  Reading now = read_pager(pager_);
  now.released_copies -= at_start_.released_copies;
  now.released_bytes -= at_start_.released_bytes;
  const std::lock_guard lock(mutex_);
  capacity_ = now.capacity;
  now.cursor = cursor(now);
  return now;
}

Status PoolGauges::raise_cursor(uint64_t bytes) {
  const Reading real = read_pager(pager_);
  const std::lock_guard lock(mutex_);
  if (bytes < cursor(real) || bytes > capacity_) {
    return fail(EINVAL, "the pool's cursor can go from {} to {}, not to {}", cursor(real),
                capacity_, bytes);
  }
  raised_cursor_ = bytes;
  raised_capacity_ = capacity_;
  return {};
}

}  // namespace memx::runtime
