#include "uffd/policy/favourites.h"

#include <cmath>

namespace memx {

void Favourites::set_capacity(uint64_t pages) {
  capacity_ = pages;
  (void)make_room(0, HUGE_VAL);
}

void Favourites::use(uint32_t model, PageRange matrix) {
  // Matrices that are about as popular should not take turns, least of all in a cycle, where the
  // one that has waited longest is needed next. For that reason this use does not count yet.
  constexpr double kMargin = 1.1;
  const Key key{model, matrix.first};
  Matrix& record = matrices_[key];
  const bool was_kept = record.is_kept && record.page_count == matrix.count;
  if (record.is_kept) unkeep(key, record);
  record.page_count = matrix.count;
  const bool stays = was_kept || make_room(matrix.count, record.score / kMargin);
  record.score += weight_;
  if (stays) keep(key, record);
  age();
}

bool Favourites::has(uint32_t model, PageRange matrix) const {
  const auto found = matrices_.find({model, matrix.first});
  return found != matrices_.end() && found->second.is_kept;
}

void Favourites::forget_model(uint32_t model) {
  auto each = matrices_.lower_bound({model, 0});
  for (; each != matrices_.end() && each->first.first == model; each = matrices_.erase(each)) {
    if (each->second.is_kept) unkeep(each->first, each->second);
  }
}

void Favourites::keep(const Key& key, Matrix& matrix) {
  kept_.insert({matrix.score, key});
  pages_ += matrix.page_count;
  matrix.is_kept = true;
}

void Favourites::unkeep(const Key& key, Matrix& matrix) {
  kept_.erase({matrix.score, key});
  pages_ -= matrix.page_count;
  matrix.is_kept = false;
}

bool Favourites::make_room(uint64_t pages, double limit) {
  // None is given up in vain, for a matrix that would still not fit.
  uint64_t staying = pages_;
  auto end = kept_.begin();
  for (; staying + pages > capacity_; ++end) {
    if (end == kept_.end() || end->first >= limit) return false;
    staying -= matrices_.at(end->second).page_count;
  }
  for (auto each = kept_.begin(); each != end;) {
    const Key key = (each++)->second;
    Matrix& loser = matrices_.at(key);
    if (listener_.give_up(key.first, {key.second, loser.page_count})) unkeep(key, loser);
  }
  return pages_ + pages <= capacity_;
}

void Favourites::age() {
  // A use counts half once the average matrix has had so many more, which takes about eight tokens.
  // Each conversation has favourites of its own. Under fixed odds a long memory would read a tenth
  // less, and where they change it reads over twice as much.
  constexpr double kHalfLife = 0.5;
  constexpr double kLargestWeight = 0x1p100;
  weight_ *= std::exp2(1 / (kHalfLife * static_cast<double>(matrices_.size())));
  if (weight_ < kLargestWeight) return;
  kept_.clear();
  for (auto& [key, matrix] : matrices_) {
    matrix.score /= weight_;
    if (matrix.is_kept) kept_.insert({matrix.score, key});
  }
  weight_ = 1;
}

}  // namespace memx
