#include "uffd/policy/call_order.h"

#include <utility>

namespace memx {

std::optional<Rhythm> CallOrder::observe(Trail& trail, PageRange matrix, uint64_t page) {
  const Trail before = std::exchange(trail, {matrix.first, page});
  const bool again = before.matrix == matrix.first;
  if (again && page > before.page) return std::nullopt;

  matrices_[matrix.first].page_count = matrix.count;
  count_entrant(matrix.first, again);

  if (!first_) first_ = matrix.first;
  // Threads that share a matrix come to it one by one, so each counts only its own return.
  has_come_round_ |= first_ == matrix.first && before.matrix.has_value();

  const auto from = before.matrix ? matrices_.find(*before.matrix) : matrices_.end();
  if (from == matrices_.end()) return std::nullopt;
  Matrix& last = from->second;
  const std::optional<uint64_t> foreseen = std::exchange(last.next, matrix.first);
  if (!foreseen) return std::nullopt;
  if (foreseen != matrix.first) {
    last.doubt = 2;
    return Rhythm::kRandom;
  }
  if (last.doubt > 0) --last.doubt;
  return Rhythm::kOneCycle;
}

void CallOrder::count_entrant(uint64_t matrix, bool again) {
  if (std::exchange(latest_, matrix) != matrix || again) lanes_ = std::exchange(entrants_, 0);
  ++entrants_;
}

std::optional<PageRange> CallOrder::after(PageRange matrix) const {
  const auto found = matrices_.find(matrix.first);
  if (found == matrices_.end() || found->second.doubt > 0) return std::nullopt;
  const std::optional<uint64_t> next = found->second.next;
  if (!next) return std::nullopt;
  return PageRange{*next, matrices_.at(*next).page_count};
}

}  // namespace memx
