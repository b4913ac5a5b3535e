#include "uffd/policy/call_order.h"

#include <utility>

namespace memx {

std::optional<Rhythm> CallOrder::observe(Trail& trail, PageRange matrix, uint64_t page) {
  const Trail before = std::exchange(trail, {matrix.first, page, trail.regular});
  const bool again = before.matrix == matrix.first;
  if (again && page > before.page) return std::nullopt;

  Matrix& record = matrices_[matrix.first];
  record.page_count = matrix.count;
  count_entrant(matrix.first, again);
  if (record.is_chosen) return std::nullopt;
  trail.regular = matrix.first;
  return learn(before.regular, matrix.first);
}

std::optional<Rhythm> CallOrder::learn(std::optional<uint64_t> before, uint64_t matrix) {
  if (!first_) first_ = matrix;
  // Threads that share a matrix come to it one by one, so each counts only its own return.
  has_come_round_ |= first_ == matrix && before.has_value();

  const auto from = before ? matrices_.find(*before) : matrices_.end();
  if (from == matrices_.end()) return std::nullopt;
  Matrix& last = from->second;
  const std::optional<uint64_t> foreseen = std::exchange(last.next, matrix);
  if (!foreseen) return std::nullopt;
  if (foreseen != matrix) {
    last.doubt = 2;
    return Rhythm::kRandom;
  }
  if (last.doubt > 0) --last.doubt;
  return Rhythm::kOneCycle;
}

void CallOrder::choose(const Trail& trail, std::span<const PageRange> matrices) {
  has_choices_ = true;
  std::optional<uint64_t> next;
  if (trail.regular) {
    if (const std::optional<PageRange> resumed = after({*trail.regular, 0})) next = resumed->first;
  }
  for (auto matrix = matrices.rbegin(); matrix != matrices.rend(); ++matrix) {
    matrices_[matrix->first] = {
        .page_count = matrix->count, .next = std::exchange(next, matrix->first), .is_chosen = true};
  }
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
